// Values as text.

import { language, t } from "./words.js";

export { visible } from "./legible.js";

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];

const relative = new Intl.RelativeTimeFormat(language);
const decimals = new Intl.NumberFormat(language, {
  minimumFractionDigits: 2,
  maximumFractionDigits: 100,
  trailingZeroDisplay: "stripIfInteger",
});
const moments = new Intl.DateTimeFormat(language, { dateStyle: "medium", timeStyle: "short" });
const times = new Intl.DateTimeFormat(language, { timeStyle: "medium", hour12: false });

export const asText = (value, indent = 2) =>
  typeof value === "string" ? value : JSON.stringify(value, null, indent);

export const names = (people) => people.join(t(", "));

export const count = (number) => number.toLocaleString(language);

/** Of a decimal in text, which `Intl` reads without losing a digit. */
export const exact = (decimal) => decimals.format(decimal);

/** To the cent, or to two digits if that takes more. */
export function dollars(amount, isPartial = false) {
  const figure = amount.toLocaleString(language, {
    minimumFractionDigits: 2,
    maximumFractionDigits: Math.min(Math.max(2, 1 - Math.floor(Math.log10(amount || 1))), 20),
  });
  return isPartial ? t("At least {cost}", { cost: `$${figure}` }) : `$${figure}`;
}

export const costOf = ({ cost, known_cost }) =>
  known_cost > 0 && dollars(known_cost, cost === null);

/** The reader's. A browser that cannot name it shows UTC. */
export const timezone = (moments.resolvedOptions().timeZone ?? "UTC").replace("Etc/Unknown", "UTC");

export const dayOf = (at) => new Date(at).toLocaleDateString(language, { dateStyle: "full" });

export const moment = (at) => moments.format(new Date(at));

export const timeOfDay = (at) => times.format(new Date(at));

export function fromNow(at) {
  const seconds = (Date.parse(at) - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (!unit) return seconds > 5 ? t("in under a minute") : t("just now");
  return relative.format(Math.round(seconds / size), unit);
}

export function duration(milliseconds) {
  const seconds = Math.max(0, milliseconds / 1000);
  const [unit, size] =
    UNITS.find(([, size]) => seconds >= 2 * size) ??
    (seconds >= 1 ? ["second", 1] : ["millisecond", 0.001]);
  const maximumFractionDigits = ["minute", "millisecond"].includes(unit) ? 0 : 1;
  return (seconds / size).toLocaleString(language, { style: "unit", unit, maximumFractionDigits });
}
