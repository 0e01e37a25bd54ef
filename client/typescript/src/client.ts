import { Connection } from "./connection.js";
import type { Event } from "./generated/loadplan/v1/event.js";
import {
  type Pipeline,
  PipelineServiceService as pipelines,
} from "./generated/loadplan/v1/pipeline_service.js";
import type { Run, Step } from "./generated/loadplan/v1/run.js";
import {
  type ListStepsRequest,
  type RestartRunRequest,
  type RestartRunResponse,
  type RollbackRunRequest,
  type RollbackRunResponse,
  RunServiceService as runs,
  type SkipStepsRequest,
  type StartRunRequest,
  type StopRunRequest,
  type WatchEventsRequest,
} from "./generated/loadplan/v1/run_service.js";
import { withSource } from "./source.js";

/** The optional fields of a request, with variables as values rather than as JSON text. */
type Options<Request> = Partial<Omit<Request, "run" | "pipeline" | "source" | "vars">> &
  ("vars" extends keyof Request ? { vars?: Record<string, unknown> } : unknown);

/** The everyday calls by name. `call` and `stream` reach all the others. */
export class Client extends Connection {
  /** Make each document of a file its pipeline's current version. */
  async apply(path: string): Promise<Pipeline[]> {
    return (await withSource(path, (source) => this.call(pipelines.applyPipelines, { source }))).pipelines;
  }

  async start(pipeline: string, options: Options<StartRunRequest> = {}): Promise<Run> {
    return runOf(this.call(runs.startRun, { ...options, pipeline, vars: asJson(options.vars) }));
  }

  async get(run: string): Promise<Run> {
    return runOf(this.call(runs.getRun, { run }));
  }

  /** The run once it has ended or is suspended, through any number of the engine's restarts. */
  async wait(run: string): Promise<Run> {
    const { id, seq } = await this.get(run);
    for await (const _ of this.watch({ run: id, afterSeq: seq, machines: ["run"] }));
    return this.get(id);
  }

  async skip(run: string, steps: string[], options: Options<SkipStepsRequest> = {}): Promise<Run> {
    return runOf(this.call(runs.skipSteps, { ...options, run, steps }));
  }

  async restart(run: string, options: Options<RestartRunRequest> = {}): Promise<RestartRunResponse> {
    return this.call(runs.restartRun, { ...options, run, vars: asJson(options.vars) });
  }

  async rollback(run: string, options: Options<RollbackRunRequest> = {}): Promise<RollbackRunResponse> {
    return this.call(runs.rollbackRun, { ...options, run });
  }

  async stop(run: string, options: Options<StopRunRequest> = {}): Promise<Run> {
    return runOf(this.call(runs.stopRun, { ...options, run }));
  }

  /** A run's steps in tree order, through all pages. */
  async *steps(run: string, options: Options<ListStepsRequest> = {}): AsyncGenerator<Step> {
    const { id } = await this.get(run);
    let pageToken = "";
    do {
      const page = await this.call(runs.listSteps, { ...options, run: id, pageToken });
      yield* page.steps;
      pageToken = page.nextPageToken;
    } while (pageToken);
  }

  /** Stored events and then live ones, with no gap and no repeat: it reconnects from its cursor. */
  async *watch(filter: Partial<WatchEventsRequest> = {}, signal?: AbortSignal): AsyncGenerator<Event> {
    // "last", or a prefix, could mean another run by the time that we reconnect.
    const request = { ...filter, run: filter.run && (await this.get(filter.run)).id };
    for (let outage = this.outage(); ;) {
      try {
        for await (const { events, seq, history } of this.stream(runs.watchEvents, request, signal)) {
          yield* events;
          Object.assign(request, { afterSeq: seq, history });
          outage = this.outage();
        }
        return;
      } catch (error) {
        await outage(error);
      }
    }
  }
}

async function runOf(reply: Promise<{ run: Run | undefined }>): Promise<Run> {
  return (await reply).run as Run;
}

/** Left to itself, JSON.stringify would send NaN and Infinity as null. */
function finite(_key: string, value: unknown): unknown {
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new TypeError(`a variable cannot hold ${value}`);
  }
  return value;
}

function asJson(vars: Record<string, unknown> = {}): Record<string, string> {
  const text = (value: unknown) =>
    typeof value === "bigint" ? String(value) : JSON.stringify(value, finite);
  const given = Object.entries(vars).filter(([, value]) => value !== undefined);
  return Object.fromEntries(given.map(([name, value]) => [name, text(value)]));
}
