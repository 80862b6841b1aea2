// Text that shows all that it holds, in the order that it holds it. signoff/text.py has the twins.

const EMOJI = /[\p{Extended_Pictographic}\p{Emoji_Modifier}]/u.source;
const FLAGS = ["eng", "sct", "wls"].map((land) =>
  `gb${land}\x7f`.replace(/./g, (c) => String.fromCodePoint(0xe0000 + c.charCodeAt(0))),
);
const JOINS_NEXT =
  "[\u0626\u0628\u062a-\u062e\u0633-\u0647\u0649\u064a\u0678-\u0687\u069a-\u06bf\u06c1\u06cc\u06ce\u06d0]";
const VIRAMA = "[\u094d\u09cd\u0a4d\u0acd\u0b4d\u0bcd\u0c4d\u0ccd\u0d4d\u0dca]";
const WIDE = "[\u3001-\u30ff\u3400-\u9fff\uac00-\ud7a3\uff01-\uff60]";
/** Where a character with no shape of its own changes how its neighbours look. */
const ORDINARY = [
  `\u{1f3f4}(?:${FLAGS.join("|")})|[0-9#*]\ufe0f\u20e3`,
  `${EMOJI}[\ufe0e\ufe0f]?(?:\u200d(?=${EMOJI}))?`,
  `${JOINS_NEXT}[\u064b-\u0652]*\u200c(?=[\u0622-\u064a\u0671-\u06d3])`,
  `${VIRAMA}[\u200c\u200d]|\u200d(?=${VIRAMA})`,
  `(?<=${WIDE})\u3000|\u3000{1,4}(?=${WIDE})`,
].join("|");
// The last three are symbols that are blank.
const UNSEEN =
  /(?![\t\n ])[\p{Default_Ignorable_Code_Point}\p{Cc}\p{Cf}\p{Co}\p{Cs}\p{Z}\u2800\ufffc\u{1d159}]/u;
const UNUSUAL = new RegExp(`(${ORDINARY})|${UNSEEN.source}`, "gu");

const RTL =
  "\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}";
const RTL_RUN = new RegExp(`[${RTL}]+(?:[ \u200c]+[${RTL}]+)*|[\u0660-\u066c]+`, "u");
const NUMBERS = /((?<!\p{Nd}[.,]?)\p{Nd}+(?:[.,]\p{Nd}+)*(?:[ -]+\p{Nd}+(?:[.,]\p{Nd}+)*)+)/u;

export const spelt = (text) =>
  text.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** Spells out what a screen would obey or not draw. */
export const visible = (text) => speltOut(text, false);

/** The same, but every kind of space stays, as in prose and in a time of day. */
export const visibleButSpaces = (text) => speltOut(text, true);

function speltOut(text, anySpace) {
  if (!UNSEEN.test(text)) return text;
  const shown = (found, ordinary) =>
    ordinary ?? (anySpace && /\p{Zs}/u.test(found) ? found : spelt(found));
  return text.replaceAll("\r\n", "\n").replace(UNUSUAL, shown);
}

/**
 * Visible text in parts, so that right-to-left words move nothing that stands beside them.
 * `isolate(dir, ...parts)` makes one. Each text in the JSON `values` stays apart from the others.
 */
export function isolated(text, isolate, values = null) {
  if (!RTL_RUN.test(text)) return [text];
  const known = [...new Set(texts(values).map((each) => visible(each)))]
    .filter((each) => RTL_RUN.test(each) && text.includes(each))
    .sort((a, b) => b.length - a.length)
    .map((each) => each.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const whole = known.map((each) => `${each}(?![${RTL}])`);
  const parts = new RegExp(`(${[...whole, RTL_RUN.source].join("|")})`, "u");
  const part = (found) =>
    isolate("auto", found.match(RTL_RUN)[0] === found ? found : isolated(found, isolate));
  const each = (line, pattern, wrap) =>
    line.split(pattern).map((piece, index) => (index % 2 ? wrap(piece) : piece));
  const line = (words) =>
    readsLeftwards(words.replace(new RegExp(known.join("|"), "gu"), ""))
      ? isolate(
          "rtl",
          each(words, NUMBERS, (numbers) => isolate("ltr", numbers)),
        )
      : each(words, parts, part);
  return text.split(/(\n)/).flatMap(line);
}

function readsLeftwards(line) {
  const rtl = (line.match(/\p{L}/gu) ?? []).map((letter) => RTL_RUN.test(letter));
  return rtl[0] && rtl.filter(Boolean).length * 2 > rtl.length;
}

const texts = (value) =>
  typeof value === "string" ? [value] : Object.values(value ?? {}).flatMap(texts);
