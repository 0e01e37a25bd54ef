import { type ServiceError, status } from "@grpc/grpc-js";

import { BadRequest, ErrorInfo, PreconditionFailure, Status } from "./generated/google/rpc/errors.js";

/** One mistake in a file. */
export interface Mistake {
  /** `FILE:LINE`. */
  place: string;
  message: string;
}

/** A call that the engine refused, or that did not reach it. */
export class LoadplanError extends Error {
  override readonly name = "LoadplanError";
  /** The name of the gRPC code, such as `NOT_FOUND`. */
  readonly code: keyof typeof status;
  /** The engine's finer word for it, such as `INVALID_FILE`. Empty if the engine did not answer. */
  readonly reason: string;
  readonly mistakes: Mistake[];
  /** The files that a source refers to and that the engine has yet to be sent. */
  readonly neededFiles: string[];

  constructor(error: ServiceError) {
    super(error.details, { cause: error });
    const [encoded] = error.metadata.get("grpc-status-details-bin");
    const { details } = Status.decode(Buffer.from(encoded ?? ""));
    const detail = (type: string) =>
      details.find(({ typeUrl }) => typeUrl.endsWith(`/google.rpc.${type}`))?.value ?? Buffer.alloc(0);

    this.code = status[error.code] as keyof typeof status;
    this.reason = ErrorInfo.decode(detail("ErrorInfo")).reason;
    this.mistakes = BadRequest.decode(detail("BadRequest")).fieldViolations.map(({ field, description }) => ({
      place: field,
      message: description,
    }));
    this.neededFiles = PreconditionFailure.decode(detail("PreconditionFailure"))
      .violations.filter(({ type }) => type === "FILE")
      .map(({ subject }) => subject);
  }
}
