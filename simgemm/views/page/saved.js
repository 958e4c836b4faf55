// Opens the run that a saved page carries.

try {
  const run = await Run.load(JSON.parse(byId("data").textContent));
  byId("unit").value = run.timeUnit;
  new Workbench().show(run);
} catch (error) {
  Object.assign(byId("failure"), { hidden: false, textContent: `This browser cannot show the timeline: ${error}` });
  throw error;
}
