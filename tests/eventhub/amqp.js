// The AMQP side: $cbs for tokens, $management for a hub's partitions, and links that take events.

import { checkToken, covers, pathOf } from "./identity.js";
import rhea from "./rhea.js";

const BATCH_FORMAT = 0x80013700;
const NODES = ["$cbs", "$management"];

/** Returns a function that serves AMQP on a stream. */
export function amqpServer(namespace) {
  const container = rhea.create_container({ autoaccept: false });
  container.sasl_server_mechanisms.enable_anonymous();
  container.on("connection_open", ({ connection }) => {
    connection.grants = new Map();
    connection.number = ++namespace.counts.connections;
  });
  container.on("session_open", ({ session }) => (session.local.begin.handle_max = 255));
  container.on("sender_open", ({ sender }) => echoAttach(sender));
  container.on("receiver_open", (context) => attach(namespace, context));
  container.on("message", (context) =>
    context.receiver.route ? takeEvents(namespace, context) : takeRequest(namespace, context),
  );
  container.on("disconnected", () => {});
  container.on("error", (error) => console.error(error));
  // Microsoft's client detaches its links after ending their session.
  container.on("protocol_error", (error) => /^detach /.test(error.message) || console.error(error));

  const options = { max_frame_size: 65536, channel_max: 4999 };
  return (stream) => container.create_connection(options).accept(stream);
}

function echoAttach(link) {
  link.set_source({ address: link.source?.address });
  link.set_target({ address: link.target?.address });
  link.local.attach.snd_settle_mode = link.snd_settle_mode;
}

const isAllowed = (connection, path) =>
  [...connection.grants].some(
    ([scope, expiresAt]) => covers(scope, path) && expiresAt > Date.now(),
  );

function attach(namespace, { connection, receiver }) {
  const { address } = receiver.target;
  if (NODES.includes(address)) return echoAttach(receiver);

  const path = pathOf(address);
  const [, name, partition] = /^([^/]+)(?:\/partitions\/(\d+))?$/.exec(path) ?? [];
  const hub = namespace.hubs.get(name);
  if (!isAllowed(connection, path)) {
    return receiver.close({ condition: "amqp:unauthorized-access", description: "No token" });
  }
  if (!hub || partition >= hub.partitions.length) {
    return receiver.close({ condition: "amqp:not-found", description: `No entity ${path}` });
  }
  if (hub.settings.partitionOutcomes[partition] === "link-refused") return moved(receiver);
  hub.counts.links++;
  echoAttach(receiver);
  receiver.local.attach.max_message_size = hub.settings.advertisedBytes ?? hub.settings.maxBytes;
  receiver.route = { path, hub, partition };
}

const moved = (receiver) =>
  receiver.close({ condition: "amqp:internal-error", description: "The partition is moving" });

function takeRequest(namespace, { connection, session, receiver, delivery, message }) {
  delivery.accept();
  const node = receiver.target.address;
  const link = session.find_sender((link) => link.source.address === node);
  const fate = node === "$cbs" ? namespace.settings.putTokenScript.shift() : undefined;
  if (fate === "unanswered") return;
  if (fate === "refused-late") {
    connection.lateAnswer = () => reply(link, message, [401, "ExpiredToken: it came too late"]);
    return;
  }
  if (node === "$cbs") {
    connection.lateAnswer?.();
    connection.lateAnswer = null;
  }
  const result =
    node === "$cbs" ? putToken(namespace, connection, message) : readHub(namespace, message);
  reply(link, message, result);
}

function reply(link, { message_id: id }, [status, description, body]) {
  link.send({
    correlation_id: Buffer.isBuffer(id) ? rhea.types.wrap_uuid(id) : id,
    application_properties: {
      "status-code": rhea.types.wrap_int(status),
      "status-description": description,
    },
    body,
  });
}

function putToken(namespace, connection, { application_properties: request, body }) {
  const path = pathOf(request.name);
  try {
    connection.grants.set(path, checkToken(namespace, request.type, String(body), path));
  } catch (error) {
    namespace.counts.refusedTokens++;
    return [401, error.message];
  }
  namespace.counts.takenTokens++;
  return namespace.hubs.has(path.split("/")[0]) ? [202, "Accepted"] : [404, `No entity ${path}`];
}

function readHub(namespace, { application_properties: request }) {
  const [name, token] = [String(request.name), String(request.security_token)];
  const type = token.startsWith("SharedAccess") ? "servicebus.windows.net:sastoken" : "jwt";
  try {
    checkToken(namespace, type, token, name);
  } catch (error) {
    return [401, error.message];
  }
  const hub = namespace.hubs.get(name);
  if (!hub || String(request.type) !== "com.microsoft:eventhub") return [404, `No entity ${name}`];
  const ids = hub.partitions.map((_, id) => String(id));
  const properties = {
    name,
    created_at: new Date(hub.settings.createdAtMs),
    partition_count: rhea.types.wrap_int(ids.length),
    partition_ids: rhea.types.wrap_array(ids, 0xa1),
  };
  return [200, "OK", properties];
}

function takeEvents(namespace, context) {
  const { connection, receiver, message, format } = context;
  const { path, hub, partition } = receiver.route;
  const isBatch = format === BATCH_FORMAT;
  const envelope = isBatch ? rhea.message.decode(message) : message;
  const index = hub.place(partition, envelope);

  let outcome;
  if (!isAllowed(connection, path)) {
    namespace.counts.expiredSends++;
    outcome = "unauthorized";
  } else if (namespace.settings.refusing) outcome = "unauthorized";
  else if (connection.number <= namespace.settings.sickConnections) outcome = "internal-error";
  else if (envelope.size > hub.settings.maxBytes) outcome = "too-large";
  else outcome = hub.settings.partitionOutcomes[index] ?? hub.settings.script.shift();
  outcome ??= hub.settings.outcome;

  if (outcome === "accepted") {
    const events = isBatch ? [envelope.body.content].flat().map(rhea.message.decode) : [envelope];
    const delayMs = hub.store(index, envelope.size, events);
    if (delayMs > 0) return setTimeout(() => answer(context, outcome), delayMs);
  } else {
    hub.counts.refusedTransfers++;
  }
  answer(context, outcome);
}

function answer({ connection, receiver, delivery }, outcome) {
  const { busyWaitS } = receiver.route.hub.settings;
  const advice = busyWaitS ? ` Please wait ${busyWaitS} seconds and try again.` : "";
  const reject = (condition, description) => delivery.reject({ condition, description, info: {} });
  const answers = {
    accepted: () => delivery.accept(),
    released: () => delivery.release(),
    modified: () => delivery.modified({ delivery_failed: true }),
    "settled-without-outcome": () => delivery.update(true),
    busy: () => reject("com.microsoft:server-busy", `The entity is throttled. 50002.${advice}`),
    unauthorized: () => reject("amqp:unauthorized-access", "The token is not valid"),
    "too-large": () => reject("amqp:link:message-size-exceeded", "The message exceeds the limit"),
    "internal-error": () => reject("amqp:internal-error", "The service failed"),
    detached: () => receiver.close({ condition: "amqp:link:detach-forced" }),
    "link-refused": () => moved(receiver),
    dropped: () => connection.socket.destroy(),
    unanswered: () => {},
  };
  answers[outcome]();
}
