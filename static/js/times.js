// Makes each <time> relative, with the exact local time on hover.

const UNITS = [
  { name: "year", seconds: 31536000 },
  { name: "month", seconds: 2592000 },
  { name: "day", seconds: 86400 },
  { name: "hour", seconds: 3600 },
  { name: "minute", seconds: 60 },
];
const relative = new Intl.RelativeTimeFormat("en", { numeric: "always" });
const exact = new Intl.DateTimeFormat(undefined, { dateStyle: "full", timeStyle: "long" });

function relativeTime(secondsAhead) {
  const unit = UNITS.find((each) => Math.abs(secondsAhead) >= each.seconds);
  if (unit) return relative.format(Math.round(secondsAhead / unit.seconds), unit.name);
  return secondsAhead > 5 ? "in under a minute" : "just now";
}

export function showTimes(root = document) {
  for (const element of root.querySelectorAll("time[datetime]")) {
    const moment = new Date(element.dateTime);
    element.textContent = relativeTime((moment - Date.now()) / 1000);
    element.title = exact.format(moment);
  }
}
