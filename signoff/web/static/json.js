// Reading JSON with no digit lost, so that an approver sees what the tool will get.

/** A number that JavaScript would write otherwise, such as 1.0 or a long id, stays as written. */
export const exactly = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && JSON.rawJSON && String(value) !== context.source
      ? JSON.rawJSON(context.source)
      : value,
  );

/** Exactly, in a call's `arguments`. Elsewhere a number is one to compute with, if it can be. */
export function parse(text) {
  const all = exactly(text);
  const shared = new Map(Object.entries(all?.shared ?? {}));
  if (shared.size) all.shared = null;
  return plain(all, shared);
}

/** A view has large arguments once, in `shared`, and elsewhere their name. */
function plain(value, shared) {
  if (JSON.isRawJSON?.(value)) {
    const number = Number(value.rawJSON);
    return Math.abs(number) > Number.MAX_SAFE_INTEGER ? value : number;
  }
  if (typeof value === "object" && value)
    for (const name of Object.keys(value))
      value[name] =
        name === "arguments"
          ? (shared.get(value[name]) ?? value[name])
          : plain(value[name], shared);
  return value;
}
