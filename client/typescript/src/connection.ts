import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import * as grpc from "@grpc/grpc-js";

import { LoadplanError } from "./errors.js";

export interface ConnectionOptions {
  /** By default `$LOADPLAN_TOKEN`. */
  token?: string;
  /** By default TLS is used, unless the address is on loopback or a Unix socket. */
  tls?: boolean;
  /** The PEM certificates to trust in place of the usual ones. Giving them turns TLS on. */
  ca?: Buffer;
  /** How long to go on trying while the engine cannot be reached. By default 30 s. */
  patienceMs?: number;
}

/** A method of a generated service, such as `RunServiceService.getRun`. */
export interface Method<Request, Response> {
  path: string;
  requestSerialize(request: Request): Buffer;
  requestDeserialize(bytes: Buffer): Request;
  responseDeserialize(bytes: Buffer): Response;
}

const ON_THIS_MACHINE = /^(unix:|(localhost|127(\.\d+){3}|\[::1\]):\d+$)/;
const RETRY_INTERVAL_MS = 100;

/** Any call of the API, with a token, a request id and retries. */
export class Connection {
  readonly #client: grpc.Client;
  readonly #metadata = new grpc.Metadata();
  readonly #patienceMs: number;
  #isClosed = false;

  constructor(address: string, options: ConnectionOptions = {}) {
    const { token = process.env.LOADPLAN_TOKEN, ca, patienceMs = 30_000 } = options;
    const isLocal = ON_THIS_MACHINE.test(address);
    const tls = options.tls ?? (ca !== undefined || !isLocal);
    this.#client = new grpc.Client(
      address,
      tls ? grpc.credentials.createSsl(ca) : grpc.credentials.createInsecure(),
      {
        "grpc.enable_http_proxy": isLocal ? 0 : 1,
        "grpc.initial_reconnect_backoff_ms": RETRY_INTERVAL_MS,
        "grpc.max_reconnect_backoff_ms": 2_000,
        // A cut cable sends no error, so only a ping can notice it.
        "grpc.keepalive_time_ms": 20_000,
      },
    );
    if (token) this.#metadata.set("authorization", `Bearer ${token.trim()}`);
    this.#patienceMs = patienceMs;
  }

  /** Make a call. Every try carries the same request id, so it acts once even if a reply is lost. */
  async call<Request, Response>(
    method: Method<Request, Response> & { responseStream: false },
    fields: Partial<NoInfer<Request>> = {},
  ): Promise<Response> {
    const { requestId } = fields as { requestId?: string };
    const request = complete(method, { ...fields, requestId: requestId || randomUUID() });
    for (const outage = this.outage(); ;) {
      try {
        return await new Promise<Response>((resolve, reject) =>
          this.#client.makeUnaryRequest(
            method.path,
            method.requestSerialize,
            method.responseDeserialize,
            request,
            this.#metadata,
            (error, response) => (error ? reject(new LoadplanError(error)) : resolve(response as Response)),
          ),
        );
      } catch (error) {
        await outage(error);
      }
    }
  }

  /** Read a stream, once. It is cancelled when the reader leaves the loop, or by the signal. */
  async *stream<Request, Response>(
    method: Method<Request, Response> & { responseStream: true },
    fields: Partial<NoInfer<Request>> = {},
    signal?: AbortSignal,
  ): AsyncGenerator<Response> {
    signal?.throwIfAborted();
    const call = this.#client.makeServerStreamRequest(
      method.path,
      method.requestSerialize,
      method.responseDeserialize,
      complete(method, fields),
      this.#metadata,
    );
    // Cancelling emits an error, which would end the process if nothing listened by then.
    call.on("error", () => {});
    const cancel = () => call.cancel();
    signal?.addEventListener("abort", cancel);
    try {
      yield* call;
    } catch (error) {
      signal?.throwIfAborted();
      throw new LoadplanError(error as grpc.ServiceError);
    } finally {
      signal?.removeEventListener("abort", cancel);
      cancel();
    }
  }

  close(): void {
    this.#isClosed = true;
    this.#client.close();
  }

  /** A function that waits for the next try, or throws the error if it is final or patience has run out. */
  protected outage(): (error: unknown) => Promise<void> {
    let deadline: number | undefined;
    return async (error) => {
      deadline ??= Date.now() + this.#patienceMs;
      // CANCELLED is what gRPC itself answers while the engine's server shuts down.
      const isPassing = error instanceof LoadplanError && ["UNAVAILABLE", "CANCELLED"].includes(error.code);
      if (!isPassing || this.#isClosed || Date.now() >= deadline) throw error;
      await sleep(RETRY_INTERVAL_MS);
    };
  }
}

/** The request with these fields, and the defaults of the others. */
function complete<Request>(method: Method<Request, unknown>, fields: object): Request {
  const given = Object.entries(fields).filter(([, value]) => value !== undefined);
  return { ...method.requestDeserialize(Buffer.alloc(0)), ...Object.fromEntries(given) };
}
