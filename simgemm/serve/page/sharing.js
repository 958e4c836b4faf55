// The case as a command, a scenario file and an image.

function save(content, name) {
  const href = URL.createObjectURL(new Blob([content]));
  Object.assign(element("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function wireSharing(live, views) {
  byId("image-view").append(...views.map((view) => new Option(view)));
  byId("copy-command").onclick = () => {
    getSelection().selectAllChildren(byId("command"));
    navigator.clipboard.writeText(live.shown.command);
  };
  byId("save-scenario").onclick = () => save(live.shown.scenario, "case.toml");
  byId("save-image").onclick = () =>
    live.whileWaiting("save-image", "Stop drawing", async (signal) => {
      const [view, format] = [byId("image-view").value, byId("image-format").value];
      const { timeline } = live.workbench;
      const look = { view, format, time_unit: byId("unit").value, font_size: Number(byId("image-font").value) };
      const part = { core: live.shown.run.cores[0].number, window_us: timeline.isZoomed ? [timeline.from, timeline.to] : null };
      const answer = await ask("image", { ...live.bothCases(), ...look, ...part }, signal);
      if (answer.image) save(answer.image, `${view}.${format}`);
      return answer;
    });
}
