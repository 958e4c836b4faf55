// A lesson (see lessons.py): its question, a button for each case that answers it, and the reason.

class Lessons {
  constructor(live, lessons) {
    Object.assign(this, { live, lessons, current: null });
    byId("lesson-before").onclick = () => live.open(lessons[lessons.indexOf(this.current) - 1].scenario);
    byId("lesson-after").onclick = () => live.open(lessons[lessons.indexOf(this.current) + 1].scenario);
  }

  // Any other scenario puts the lesson away.
  show(scenario) {
    const lesson = (this.current = this.lessons.find((each) => each.scenario === scenario));
    byId("lesson").hidden = !lesson;
    if (!lesson) return;
    byId("lesson-title").textContent = `Lesson ${lesson.title}`;
    // These come from the manual that is installed with the server, never from a request.
    for (const part of ["setting", "question", "why", "next"]) byId(`lesson-${part}`).innerHTML = lesson[part];
    byId("lesson-answer").open = false;
    byId("lesson-before").disabled = lesson === this.lessons[0];
    byId("lesson-after").disabled = lesson === this.lessons.at(-1);
    const buttons = lesson.cases.map((values, at) => {
      const label = Object.entries(values).map((pair) => pair.join("=")).join(" ") || "as it is";
      return Object.assign(element("button", "", label), { onclick: () => this.tryCase(lesson, at) });
    });
    byId("lesson-cases").replaceChildren("Guess, then try:", ...buttons);
  }

  mark(at) {
    byId("lesson-cases").querySelector("p")?.remove();
    [...byId("lesson-cases").children].forEach((button, each) => (button.ariaPressed = each === at));
  }

  // Each later case is set against the first.
  async tryCase({ scenario, cases, comparesBits }, at) {
    await this.live.replace({ scenario, ...cases[at] }, at ? { scenario, ...cases[0] } : null);
    this.mark(at);
    if (!comparesBits) return;
    const lines = await this.live.computeBits();
    if (lines.length) byId("lesson-cases").append(element("p", "", lines.at(-1)));
  }
}
