// The TLS port. The service has one for AMQP and one for WebSockets; here the first byte decides.

import { createServer as createHttpServer } from "node:http";
import { createServer } from "node:tls";

import { WebSocketServer, createWebSocketStream } from "ws";

import { amqpServer } from "./amqp.js";

const PATH = "/$servicebus/websocket";
/** The standard's name, and the draft's, which Microsoft's Python client asks for. */
const SUBPROTOCOLS = ["amqp", "AMQPWSB10"];

export function listen(namespace, { port, cert, key }) {
  const serveAmqp = amqpServer(namespace);
  const http = webSocketServer(namespace, serveAmqp);
  const server = createServer({ cert, key, noDelay: true }, (socket) => {
    namespace.counts.openConnections++;
    socket.on("close", () => namespace.counts.openConnections--).on("error", () => {});
    socket.once("data", (start) => {
      socket.pause().unshift(start);
      if (start.toString("latin1", 0, 1) === "A") serveAmqp(socket);
      else http.emit("connection", socket);
      socket.resume();
    });
  });
  return server.listen(port, "127.0.0.1");
}

function webSocketServer(namespace, serveAmqp) {
  const webSockets = new WebSocketServer({
    noServer: true,
    path: PATH,
    handleProtocols: (offered) => SUBPROTOCOLS.find((name) => offered.has(name)),
  });
  const http = createHttpServer((_, response) => response.writeHead(400).end());
  return http.on("upgrade", (request, socket, head) => {
    if (namespace.settings.unansweredUpgrades-- > 0) return socket.resume();
    webSockets.handleUpgrade(request, socket, head, (webSocket) => {
      if (!webSocket.protocol) return webSocket.terminate();
      namespace.counts.webSockets++;
      serveAmqp(createWebSocketStream(webSocket));
    });
  });
}
