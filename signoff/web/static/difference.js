// How two texts differ, by lines.

const MOST_PAIRS = 4_000_000;
const REMEMBERED = 200;
const known = new Map();

/** Every line of both, with its line break, as `[mark, line]`. A mark is "-", "+" or " ". */
export function difference(old, now) {
  const key = JSON.stringify([old, now]); // The page is drawn again at every key press.
  if (known.size > REMEMBERED) known.clear();
  if (!known.has(key)) known.set(key, compare(linesOf(old), linesOf(now)));
  return known.get(key);
}

const linesOf = (text) => text.match(/[^\n]*\n|[^\n]+/g) ?? [];

const marked = (mark, lines) => lines.map((line) => [mark, line]);

function compare(a, b) {
  const shorter = Math.min(a.length, b.length);
  let [start, end] = [0, 0];
  while (start < shorter && a[start] === b[start]) start++;
  while (end < shorter - start && a.at(-1 - end) === b.at(-1 - end)) end++;
  return [
    ...marked(" ", a.slice(0, start)),
    ...middle(a.slice(start, a.length - end), b.slice(start, b.length - end)),
    ...marked(" ", a.slice(a.length - end)),
  ];
}

/** By their longest common subsequence. If that would take too long, one replaces the other. */
function middle(a, b) {
  if (a.length * b.length > MOST_PAIRS) return [...marked("-", a), ...marked("+", b)];
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--)
    for (let j = b.length - 1; j >= 0; j--)
      common[i][j] =
        a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
  const lines = [];
  let [i, j] = [0, 0];
  while (i < a.length && j < b.length)
    if (a[i] === b[j]) {
      lines.push([" ", a[i++]]);
      j++;
    } else lines.push(common[i + 1][j] >= common[i][j + 1] ? ["-", a[i++]] : ["+", b[j++]]);
  return [...lines, ...marked("-", a.slice(i)), ...marked("+", b.slice(j))];
}
