// Makes fetch() use the proxy in those versions of Node that don't know NODE_USE_ENV_PROXY.
"use strict";

const builtInFetch = globalThis.fetch;
const proxy = process.env.HTTPS_PROXY;
const DISPATCHER = Symbol.for("undici.globalDispatcher.1");

function connect({ protocol, hostname, port }, done) {
  const [http, net, tls] = ["http", "net", "tls"].map((name) => require(`node:${name}`));
  const host = hostname.replace(/^\[|\]$/g, "");
  const isSecure = protocol === "https:";
  port = Number(port) || (isSecure ? 443 : 80);
  const finish = (socket) => {
    if (!isSecure) return done(null, socket);
    const secure = tls.connect({ socket, host, servername: net.isIP(host) ? undefined : host });
    secure.once("error", done).once("secureConnect", () => done(null, secure.off("error", done)));
  };
  if ((process.env.NO_PROXY || "").split(",").includes(host)) {
    const socket = net.connect(port, host, () => finish(socket.off("error", done))).once("error", done);
    return;
  }
  const path = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
  const request = http.request(proxy, { method: "CONNECT", path, headers: { host: path }, agent: false });
  request.once("error", done).end();
  request.once("connect", (response, socket) => {
    if (response.statusCode === 200) return finish(socket);
    socket.destroy();
    done(new Error(`The proxy answered ${response.statusCode} ${response.statusMessage}`));
  });
}

if (builtInFetch && proxy && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  let dispatcher;
  globalThis.fetch = function fetch(resource, options) {
    if (!dispatcher) {
      new Headers(); // loads Node's client, whose classes can be reached only through its default dispatcher
      const current = globalThis[DISPATCHER];
      dispatcher = current.constructor.name === "Agent" ? new current.constructor({ connect }) : current;
      globalThis[DISPATCHER] = dispatcher;
    }
    return builtInFetch(resource, options);
  };
}
