export const formatNumber = (number) => number.toLocaleString("en-US");

export function formatCount(count, singular, plural = `${singular}s`) {
  return `${formatNumber(count)} ${count === 1 ? singular : plural}`;
}

export function formatBoxSize([x1, y1, x2, y2]) {
  return `${Math.round(x2 - x1)}×${Math.round(y2 - y1)}`;
}

export const clamp = (value, minimum, maximum) => Math.max(minimum, Math.min(value, maximum));
