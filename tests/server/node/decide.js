import { OFREPProvider } from "@openfeature/ofrep-provider";
import { OpenFeature } from "@openfeature/server-sdk";

const [baseUrl, token] = process.argv.slice(2);
await OpenFeature.setProviderAndWait(new OFREPProvider({ baseUrl, headers: [["Authorization", `Bearer ${token}`]] }));
const client = OpenFeature.getClient();
const ask = (name) => client.getStringDetails(name, "fallback", { targetingKey: "node-user" });
console.log(JSON.stringify([await ask("checkout"), await ask("missing")]));
