// Makes fetch() use the proxy in those versions of Node that don't know NODE_USE_ENV_PROXY.
// It also keeps pnpm's store out of the workspace.
"use strict";

// pnpm puts its store at the top of the project's mount. The setting is made here because npm warns about it.
if (/(^|\/)pnp[mx](\.[cm]?js)?$/.test(process.argv[1] || "") && !process.env.NPM_CONFIG_STORE_DIR) {
  process.env.npm_config_store_dir = process.env.npm_config_store_dir || `${process.env.HOME}/.local/share/pnpm/store`;
}

const builtInFetch = globalThis.fetch;
const proxy = process.env.HTTPS_PROXY;
const DISPATCHER = Symbol.for("undici.globalDispatcher.1");

function connect({ protocol, hostname, port }, done) {
  // These are loaded only now, because every Node process in a sandbox runs this file.
  const http = require("node:http");
  const net = require("node:net");
  const tls = require("node:tls");
  const host = hostname.replace(/^\[|\]$/g, "");
  const isSecure = protocol === "https:";
  port = Number(port) || (isSecure ? 443 : 80);
  const finish = (socket) => {
    if (!isSecure) return done(null, socket);
    const secure = tls.connect({ socket, host, servername: net.isIP(host) ? undefined : host });
    secure.once("error", done);
    secure.once("secureConnect", () => {
      secure.off("error", done);
      done(null, secure);
    });
  };
  if ((process.env.NO_PROXY || "").split(",").includes(host) || /^127\.[\d.]+$|\.localhost$/.test(host)) {
    const socket = net.connect(port, host, () => {
      socket.off("error", done);
      finish(socket);
    });
    socket.once("error", done);
    return;
  }
  const path = net.isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
  const request = http.request(proxy, { method: "CONNECT", path, headers: { host: path }, agent: false });
  request.once("error", done);
  request.end();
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
