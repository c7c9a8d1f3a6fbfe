// Who may send: shared access signatures, and mocks of Entra ID and of the metadata service.

import { createHmac, randomUUID } from "node:crypto";

const HOST = "localhost";
const KEY_NAME = "send";
const KEY = "c3RhbmQtaW4ga2V5IQ==";
const TENANT = "tenant-1";
const CLIENT_ID = "client-1";
const CLIENT_SECRET = "stand-in secret+&=";
const RESOURCE = "https://eventhubs.azure.net";

/** The path of an address in this namespace, in lower case; undefined for any other's. */
export function pathOf(address) {
  const [, host, path] = /^(?:\w+:\/\/)?([^/:]*)(?::\d+)?\/?(.*?)\/?$/.exec(address) ?? [];
  return host === HOST ? path.toLowerCase() : undefined;
}

export const covers = (scope, path) =>
  scope !== undefined && (scope === "" || `${path}/`.startsWith(`${scope}/`));

/** When a token for `path` expires, in epoch milliseconds. Throws if it is not valid now. */
export function checkToken(namespace, type, token, path) {
  if (namespace.settings.refusing)
    throw new Error("InvalidSignature: the credentials were revoked");
  if (path === undefined) throw new Error("InvalidAudience: another namespace");
  let expiresAt;
  if (type === "servicebus.windows.net:sastoken") expiresAt = checkSignature(token, path);
  else if (type === "jwt") expiresAt = namespace.tokens.get(token);
  if (expiresAt === undefined) throw new Error("InvalidToken: not issued here");
  if (!(expiresAt > Date.now())) throw new Error("ExpiredToken: the token is expired");
  return expiresAt;
}

function checkSignature(token, path) {
  const [, query] = /^SharedAccessSignature (.*)$/.exec(token) ?? [];
  if (!query) throw new Error("MalformedToken: no SharedAccessSignature");
  // The resource is signed as it was encoded.
  const { sr, se, sig, skn } = Object.fromEntries(query.split("&").map((pair) => pair.split("=")));
  const expected = createHmac("sha256", KEY).update(`${sr}\n${se}`).digest("base64");
  if (skn !== KEY_NAME || decodeURIComponent(sig) !== expected) {
    throw new Error("InvalidSignature: the token has an invalid signature");
  }
  if (!covers(pathOf(decodeURIComponent(sr)), path)) {
    throw new Error("InvalidAudience: the token is for another entity");
  }
  return Number(se) * 1000;
}

/** Answers a token request with a status, a body and perhaps headers. */
export function issueToken(namespace, request, url, body) {
  namespace.counts.tokenRequests++;
  const { retryAfterS } = namespace.settings;
  if (retryAfterS) return [429, { error: "throttled" }, { "retry-after": retryAfterS }];

  const isManaged = url.pathname === "/metadata/identity/oauth2/token";
  const error = isManaged
    ? managedIdentityError(request, url)
    : clientSecretError(request, url, body);
  if (error) return [400, { error }];

  const lifetimeS = namespace.settings.tokenLifetimeS;
  const token = randomUUID();
  namespace.tokens.set(token, Date.now() + lifetimeS * 1000);
  // The metadata service sends its numbers as strings, and a token that may be old already.
  const expiry = isManaged
    ? {
        expires_in: String(lifetimeS + namespace.settings.tokenAgeS),
        expires_on: String(Math.floor(Date.now() / 1000) + lifetimeS),
      }
    : { expires_in: lifetimeS };
  return [200, { access_token: token, token_type: "Bearer", ...expiry }];
}

function managedIdentityError(request, url) {
  const query = url.searchParams;
  if (request.method !== "GET" || request.headers.metadata !== "true") return "invalid_request";
  if (!(query.get("api-version") >= "2018-02-01")) return "invalid_request";
  if (query.get("resource") !== RESOURCE) return "invalid_resource";
  if (![null, CLIENT_ID].includes(query.get("client_id"))) return "identity_not_found";
}

function clientSecretError(request, url, body) {
  const form = new URLSearchParams(body);
  if (request.method !== "POST") return "invalid_request";
  if (url.pathname !== `/${TENANT}/oauth2/v2.0/token`) return "invalid_tenant";
  if (form.get("grant_type") !== "client_credentials") return "unsupported_grant_type";
  if (form.get("scope") !== `${RESOURCE}/.default`) return "invalid_scope";
  if (form.get("client_id") !== CLIENT_ID) return "unauthorized_client";
  if (form.get("client_secret") !== CLIENT_SECRET) return "invalid_client";
}
