// Numbers, times and names, as people read them. Times are in the browser's time zone.

const numbers = new Intl.NumberFormat("en");
const day = { weekday: "short", day: "numeric", month: "short" };
const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const seconds = { ...clock, second: "2-digit" };
const formats = {
  today: new Intl.DateTimeFormat(undefined, seconds),
  thisYear: new Intl.DateTimeFormat(undefined, { ...day, ...clock }),
  full: new Intl.DateTimeFormat(undefined, { ...day, year: "numeric", ...seconds, timeZoneName: "short" }),
};

export const number = (value) => numbers.format(value);

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** "rolled_back" and "ChangeLogCompleted" as "Rolled back" and "Change log completed". */
export function words(name) {
  const spaced = name.replace(/_|(?<=[a-z])(?=[A-Z])/g, " ").toLowerCase();
  return spaced.charAt(0).toUpperCase() + spaced.slice(1);
}

export function duration(ms) {
  if (ms < 999.5) return `${Math.max(0, Math.round(ms))}ms`;
  if (ms < 9950) return `${(ms / 1000).toFixed(1)}s`;
  const total = Math.round(ms / 1000);
  if (total < 60) return `${total}s`;
  if (total < 3600) return `${Math.floor(total / 60)}m ${total % 60}s`;
  if (total < 86400) return `${Math.floor(total / 3600)}h ${Math.floor(total / 60) % 60}m`;
  return `${Math.floor(total / 86400)}d ${Math.floor(total / 3600) % 24}h`;
}

/** How far an instant is from now, roughly. */
export function distance(instant) {
  const ms = Date.now() - Date.parse(instant);
  const minutes = Math.floor(Math.abs(ms) / 60_000);
  if (minutes < 1) return ms > -5000 ? "just now" : "in under a minute";
  const rough = minutes < 60 ? `${minutes}m` : duration(Math.abs(ms));
  return ms > 0 ? `${rough} ago` : `in ${rough}`;
}

export const fullTime = (instant) => formats.full.format(new Date(instant));

export function shortTime(instant) {
  const [then, now] = [new Date(instant), new Date()];
  if (then.toDateString() === now.toDateString()) return formats.today.format(then);
  return (then.getFullYear() === now.getFullYear() ? formats.thisYear : formats.full).format(then);
}

/** A value's JSON text as it would be typed. Only strings are parsed: numbers would lose digits. */
export const valueText = (json) => (json.startsWith('"') ? JSON.parse(json) : json);
