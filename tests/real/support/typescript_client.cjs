// Makes one tool call with an official TypeScript client and prints the result as JSON.
// Usage: node typescript_client.cjs v1|v2 SERVER_PARAMETERS CALL, the last two as JSON.
const [version, server, call] = process.argv.slice(2);

const modules = {
  v1: ["@modelcontextprotocol/sdk/client/index.js", "@modelcontextprotocol/sdk/client/stdio.js"],
  v2: ["@modelcontextprotocol/client", "@modelcontextprotocol/client/stdio"],
}[version];
const [{ Client }, { StdioClientTransport }] = modules.map((name) => require(name));

async function main() {
  const options = version === "v2" ? { versionNegotiation: { mode: "auto" } } : {};
  const client = new Client({ name: "typescript-client", version: "1" }, options);
  await client.connect(new StdioClientTransport(JSON.parse(server)));
  // A client that has listed the tool checks the result against its output schema.
  await client.listTools();
  console.log(JSON.stringify(await client.callTool(JSON.parse(call))));
  await client.close();
}

main();
