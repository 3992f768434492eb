// Follows one task, cancels another, and reads the first from a new server, with the official client.
// Usage: node tasks_client.cjs SERVER_PARAMETERS CALL ENDLESS_CALL GATE, the first three as JSON.
const { writeFileSync } = require("node:fs");
const { Client } = require("@modelcontextprotocol/client");
const { TasksClientExtension } = require("@modelcontextprotocol/client/ext/tasks");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

const [server, call, endless] = process.argv.slice(2, 5).map((text) => JSON.parse(text));

async function connect(...extensions) {
  const options = { versionNegotiation: { mode: "auto" }, extensions };
  const client = new Client({ name: "tasks-client", version: "1" }, options);
  await client.connect(new StdioClientTransport(server));
  return client;
}

async function main() {
  const tasks = new TasksClientExtension();
  const first = await connect(tasks);
  const { task } = await tasks.callTool(call);
  writeFileSync(process.argv[5], "");
  const followed = await tasks.waitFor(task.taskId);
  const other = (await tasks.callTool(endless)).task;
  await tasks.cancel(other.taskId);
  const cancelled = await tasks.waitFor(other.taskId);
  await first.close();

  const later = new TasksClientExtension();
  const second = await connect(later);
  const reread = await later.get(task.taskId);
  await second.close();

  const third = await connect();
  const plain = await third.callTool(call);
  await third.close();
  console.log(JSON.stringify({ followed, cancelled, reread, plain }));
}

main();
