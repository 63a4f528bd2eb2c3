// Keeping a view up to date.

/**
 * Calls load now, and again a while after each call has ended, until the signal ends.
 * It returns a function that starts the next call at once, in place of one under way.
 * @param {AbortSignal} signal @param {number} milliseconds
 * @param {(signal: AbortSignal) => Promise<void>} load
 * @param {(error?: unknown) => void} report gets each call's error, or nothing after a success
 */
export function poll(signal, milliseconds, load, report) {
  let timer = 0;
  let round = new AbortController();
  const cancel = () => {
    clearTimeout(timer);
    round.abort();
  };
  async function run() {
    cancel();
    if (signal.aborted) return;
    round = new AbortController();
    const mine = round.signal;
    const began = performance.now();
    const error = await load(mine).catch((/** @type {unknown} */ e) => e);
    if (mine.aborted) return;
    report(error);
    // What is costly for the broker to answer is asked less often.
    const rest = error ? 0 : Math.min(4 * (performance.now() - began), 10_000);
    timer = setTimeout(next, Math.max(milliseconds, rest));
  }
  // A tab that nobody looks at asks the broker nothing.
  const next = () => (document.hidden ? (timer = setTimeout(next, milliseconds)) : run());
  signal.addEventListener("abort", cancel);
  run();
  return run;
}
