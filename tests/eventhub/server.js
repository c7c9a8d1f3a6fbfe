// A stand-in for Azure Event Hubs that takes events over AMQP or WebSockets, on loopback only.
//
//   node server.js --cert FILE --key FILE [--port N] [--http-port N] [--hub NAME] [--discard]
//
// Prints its ports as one line of JSON, and exits when its parent does. The HTTP port serves
// the controls below and the identity mocks. --discard counts events without keeping them.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { parseArgs } from "node:util";

import { Hub } from "./hub.js";
import { issueToken } from "./identity.js";
import { listen } from "./listener.js";

const { values: options } = parseArgs({
  options: {
    cert: { type: "string" },
    key: { type: "string" },
    port: { type: "string", default: "0" },
    "http-port": { type: "string", default: "0" },
    hub: { type: "string", multiple: true, default: [] },
    discard: { type: "boolean", default: false },
  },
});

const parent = process.ppid;
setInterval(() => process.ppid !== parent && process.exit(), 200);

const namespace = {
  hubs: new Map(),
  /** Entra tokens that the mocks issued, by their text. */
  tokens: new Map(),
  settings: {
    refusing: false,
    tokenLifetimeS: 3600,
    tokenAgeS: 0,
    retryAfterS: 0,
    /** So many of the first connections answer every transfer with an internal error. */
    sickConnections: 0,
    /** Fates for the next tokens that are put: `unanswered`, or `refused-late`. */
    putTokenScript: [],
    /** So many of the next requests of each kind get no answer. */
    unansweredTokenRequests: 0,
    unansweredUpgrades: 0,
  },
  counts: {
    connections: 0,
    openConnections: 0,
    webSockets: 0,
    tokenRequests: 0,
    takenTokens: 0,
    refusedTokens: 0,
    expiredSends: 0,
  },
};

const createHub = (name, partitions) =>
  namespace.hubs.set(name, new Hub(partitions, !options.discard));
options.hub.forEach((name) => createHub(name, 4));

/** Changes known settings only, so that a misspelt fault fails its test. */
function update(settings, changes) {
  for (const name of Object.keys(changes)) {
    if (!(name in settings)) throw new Error(`there is no setting ${name}`);
  }
  return Object.assign(settings, changes);
}

function control(method, [area, name, part], body) {
  const hub = namespace.hubs.get(name);
  switch ([method, area, part].filter(Boolean).join(" ")) {
    case "POST settings":
      return update(namespace.settings, JSON.parse(body));
    case "GET counts":
      return { ...namespace.counts, issuedTokens: namespace.tokens.size };
    case "POST hubs":
      return createHub(name, JSON.parse(body).partitions).size;
    case "POST hubs partitions":
      return hub.growTo(JSON.parse(body));
    case "POST hubs settings":
      return update(hub.settings, JSON.parse(body));
    case "GET hubs counts":
      return hub.counts;
    case "GET hubs events":
      return hub.read();
    default:
      throw new Error("there is no such control");
  }
}

const http = createServer(async (request, response) => {
  const url = new URL(request.url, "http://localhost");
  let status = 200;
  let answer, headers;
  try {
    const body = await text(request);
    if (url.pathname.endsWith("/token")) {
      if (namespace.settings.unansweredTokenRequests-- > 0) return;
      [status, answer, headers] = issueToken(namespace, request, url, body);
    } else {
      answer = control(request.method, url.pathname.split("/").slice(1), body);
    }
  } catch (error) {
    [status, answer] = [500, { error: error.message }];
  }
  response.writeHead(status, {
    "content-type": "application/json",
    connection: "close",
    ...headers,
  });
  response.end(JSON.stringify(answer));
}).listen(Number(options["http-port"]), "127.0.0.1");

const amqp = listen(namespace, {
  port: Number(options.port),
  cert: readFileSync(options.cert),
  key: readFileSync(options.key),
});

await Promise.all([once(http, "listening"), once(amqp, "listening")]);
console.log(JSON.stringify({ port: amqp.address().port, httpPort: http.address().port }));
