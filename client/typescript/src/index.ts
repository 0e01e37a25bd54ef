export { Client } from "./client.js";
export type { ConnectionOptions } from "./connection.js";
export { LoadplanError, type Mistake } from "./errors.js";
export { Role } from "./generated/loadplan/v1/access.js";
export { AdminServiceService as AdminService } from "./generated/loadplan/v1/admin_service.js";
export type { Event } from "./generated/loadplan/v1/event.js";
export {
  type Pipeline,
  PipelineServiceService as PipelineService,
} from "./generated/loadplan/v1/pipeline_service.js";
export type { Run, Step } from "./generated/loadplan/v1/run.js";
export { RunServiceService as RunService } from "./generated/loadplan/v1/run_service.js";
export { SchemaServiceService as SchemaService } from "./generated/loadplan/v1/schema_service.js";
export { withSource } from "./source.js";
