import { Sandbox } from "@e2b/code-interpreter";

const sandbox = await Sandbox.create({ allowInternetAccess: false });
const context = await sandbox.createCodeContext({ cwd: "/tmp" });
await sandbox.runCode("x = 20");
const [child] = await sandbox.fork();
const chart = await sandbox.runCode("import matplotlib.pyplot as plt; plt.pie([3, 1]); plt.show()");
console.log(
  JSON.stringify({
    inherited: (await child.runCode("x + 22")).text,
    apart: (await sandbox.runCode("x", { context })).error.name,
    printed: (await sandbox.runCode("print(x)")).logs.stdout,
    angles: chart.results[0].chart.elements.map((slice) => slice.angle),
  }),
);
