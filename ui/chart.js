// A line chart over time, which reads out the point under the pointer.

import { h } from './dom.js';
import { clock } from './format.js';
import { keep, redraw } from './state.js';

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {number[]} times
 * @property {[name: string, values: number[]][]} series
 * @property {(value: number) => string} format
 * @property {number} least the lowest top of the scale, which is doubled until all values fit
 */

/**
 * @param {string} key
 * @param {Chart} chart
 */
export function lineChart(key, { title, times, series, format, least }) {
  const pointer = keep(`chart ${key}`, () => ({ at: NaN }));
  const highest = Math.max(least, ...series.flatMap(([, values]) => values));
  const top = least * 2 ** Math.ceil(Math.log2(highest / least));
  const [first, last] = [times[0], times[times.length - 1]];
  const xs = times.map((time) => ((time - first) / (last - first || 1)) * 100);
  const pointed = xs.findIndex((x) => x >= pointer.at);
  const index = pointed < 0 ? times.length - 1 : pointed;
  const readings = series.map(([name, values], i) =>
    h('span', { class: `series-${i}` }, name && `${name} `, h('b', {}, format(values[index] ?? 0))),
  );
  const paths = series.map(([, values], i) => {
    const points = values.map(
      (value, j) => `${xs[j].toFixed(2)} ${(100 - (value / top) * 100).toFixed(2)}`,
    );

    return [
      h('path.area', { class: `series-${i}`, d: `M0 100L${points.join('L')}V100Z` }),
      h('path.line', { class: `series-${i}`, d: `M${points.join('L')}` }),
    ];
  });
  /** @param {PointerEvent} event */
  const track = (event) => {
    const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();

    pointer.at =
      event.type === 'pointerleave' ? NaN : ((event.clientX - box.left) / box.width) * 100;
    redraw();
  };

  return h('figure.chart', {}, [
    h('figcaption', {}, h('span', {}, title), times.length > 0 && readings),
    h('div.plot', { onpointermove: track, onpointerleave: track }, [
      times.length > 1
        ? h(
            'svg',
            { viewBox: '0 0 100 100', preserveAspectRatio: 'none', 'aria-hidden': 'true' },
            paths,
          )
        : h('p.hint', {}, 'Waiting for samples…'),
      h('small.top', {}, format(top)),
      pointed >= 0 && h('span.cursor', { style: { left: `${xs[index]}%` } }),
    ]),
    h('div.axis', {}, h('small', {}, clock(first)), h('small', {}, clock(times[index]))),
  ]);
}
