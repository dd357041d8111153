BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1');
CREATE TABLE application_versions (
    version_id TEXT NOT NULL PRIMARY KEY,
    version_name TEXT NOT NULL UNIQUE,
    version_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL);
INSERT INTO "application_versions" VALUES('9bfa9c7e-bfec-4e60-a934-c09d637189de','1',1798735731000,1798735731000,'scorefield');
CREATE TABLE dbos_migrations (version INTEGER NOT NULL PRIMARY KEY);
INSERT INTO "dbos_migrations" VALUES(142);
CREATE TABLE "durable_object_state" (
    "application_name" TEXT NOT NULL,
    "object_name" TEXT NOT NULL,
    "object_id" TEXT NOT NULL,
    "key" TEXT NOT NULL,
    "value" TEXT NOT NULL,
    "serialization" TEXT,
    "updated_at" INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    PRIMARY KEY ("application_name", "object_name", "object_id", "key")
);
CREATE TABLE ensembles (
	id VARCHAR NOT NULL, 
	created_at DATETIME NOT NULL, 
	job_id VARCHAR, 
	theory JSON NOT NULL, 
	ready BOOLEAN NOT NULL, 
	method VARCHAR NOT NULL, 
	samples INTEGER NOT NULL, 
	estimate JSON, 
	PRIMARY KEY (id), 
	FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "ensembles" VALUES('208ffc59-a30b-49ef-912c-d1d57a08feff','2026-12-31 16:48:47.974124','73cac2f0-adfb-4a48-962e-2b16609959e4','{"shape":[4,4],"kappa":0.2705,"lambda":0.022}',1,'hmc',50,'{"theory":{"shape":[4,4],"kappa":0.2705,"lambda":0.022},"method":"hmc","seed":1,"samples":50,"effective_samples":48,"ess":0.9622641509433957,"reliable":false,"problems":["Chains of 12 configurations are too short for τ_int = 0.5, which needs at least 26 in each and 104 in all: take more samples, or run HMC alone with more thinning.","There are 48 effective samples, and errors need 100: take more samples, or run HMC alone with more thinning."],"diagnostics":{"tau_int":0.5196078431372552,"r_hat":0.9710626766609542,"virial_z":-0.42706244489217676,"zero_mode_virial_z":-0.6377387633590255,"plain":false,"chains":4,"thinning":5,"step_size":1.284387753932165,"trajectory_length":1.5707963267948966,"warmup_trajectories":95,"warmup_converged":true,"trajectories":260,"acceptance":0.9317988815383236,"divergences":0,"warmup_seconds":1.8199515680004197,"seconds":1.8456452319999244},"observables":{},"unchecked":{"magnetization":{"value":-0.20897924148477615,"error":0.14920325487786973},"abs_magnetization":{"value":0.9166299860831351,"error":0.07331440006047908},"susceptibility":{"value":17.49997322386978,"error":2.5095608925473436},"abs_susceptibility":{"value":4.056604721681486,"error":0.748820926055231},"binder_cumulant":{"value":0.3433235710013035,"error":0.06958858988298358},"action_density":{"value":0.36793795013053215,"error":0.024015194421322283},"phi_squared":{"value":1.5579224033753976,"error":0.14844951975073822}}}');
INSERT INTO "ensembles" VALUES('ec46f853-e37c-4c8e-b3e1-3ca2ede075fc','2026-12-31 16:48:54.662487','6d7a99cb-efe7-41c1-8c6e-4e58050ebf42','{"shape":[1024,1024],"kappa":0.2705,"lambda":0.022}',0,'hmc',10000000,NULL);
INSERT INTO "ensembles" VALUES('76c1c59d-f219-421c-9bee-efab6381117d','2026-12-31 16:48:54.866531','db892e43-d8ca-4547-bf38-bb2c43e57ccf','{"shape":[4,4],"kappa":0.2705,"lambda":0.022}',0,'hmc',2000,NULL);
INSERT INTO "ensembles" VALUES('8466fcfb-a423-46f0-b9cc-08db8aa9db9e','2026-12-31 16:48:55.032368','a43558bd-d5e5-4512-a685-dea4634353de','{"shape":[4,4],"kappa":0.2705,"lambda":0.022}',0,'hmc',20,NULL);
CREATE TABLE "external_objects" (
    "object_key" TEXT NOT NULL,
    "store_id" TEXT NOT NULL,
    "workflow_uuid" TEXT NOT NULL,
    "created_at" INTEGER NOT NULL,
    PRIMARY KEY ("store_id", "object_key")
);
CREATE TABLE jobs (
	id VARCHAR NOT NULL, 
	created_at DATETIME NOT NULL, 
	spec JSON NOT NULL, 
	products JSON NOT NULL, 
	progress JSON, 
	idempotency_key VARCHAR, 
	PRIMARY KEY (id), 
	UNIQUE (idempotency_key)
);
INSERT INTO "jobs" VALUES('73cac2f0-adfb-4a48-962e-2b16609959e4','2026-12-31 16:48:47.971082','{"seed":1,"samples":50,"theory":{"shape":[4,4],"kappa":0.2705,"lambda":0.022},"plain":false,"chains":null,"thinning":null,"kind":"hmc"}','{"model_id":null,"ensemble_id":"208ffc59-a30b-49ef-912c-d1d57a08feff","ensemble_ids":null}','{"stage":"analysis","completed":0,"total":null,"metrics":{}}','succeeded');
INSERT INTO "jobs" VALUES('6d7a99cb-efe7-41c1-8c6e-4e58050ebf42','2026-12-31 16:48:54.662152','{"seed":1,"samples":10000000,"theory":{"shape":[1024,1024],"kappa":0.2705,"lambda":0.022},"plain":false,"chains":null,"thinning":null,"kind":"hmc"}','{"model_id":null,"ensemble_id":"ec46f853-e37c-4c8e-b3e1-3ca2ede075fc","ensemble_ids":null}',NULL,'failed');
INSERT INTO "jobs" VALUES('db892e43-d8ca-4547-bf38-bb2c43e57ccf','2026-12-31 16:48:54.866212','{"seed":1,"samples":2000,"theory":{"shape":[4,4],"kappa":0.2705,"lambda":0.022},"plain":false,"chains":null,"thinning":100,"kind":"hmc"}','{"model_id":null,"ensemble_id":"76c1c59d-f219-421c-9bee-efab6381117d","ensemble_ids":null}','{"stage":"hmc","completed":70,"total":2000,"metrics":{}}','running');
INSERT INTO "jobs" VALUES('169b230a-5211-49ea-98d1-bbd2d9e80389','2026-12-31 16:48:54.921337','{"seed":1,"kind":"estimate","ensemble_id":"76c1c59d-f219-421c-9bee-efab6381117d"}','{"model_id":null,"ensemble_id":null,"ensemble_ids":null}',NULL,'held');
INSERT INTO "jobs" VALUES('3f2141a0-3b4b-4d15-842f-d8b11172391d','2026-12-31 16:48:54.970062','{"seed":1,"theory":{"shape":[4,4],"kappa":0.2705,"lambda":0.022},"updates":20,"max_seconds":null,"kind":"train"}','{"model_id":"4e9f69b4-a060-4e88-b590-7ba4717ef8d7","ensemble_id":null,"ensemble_ids":null}',NULL,'queued');
INSERT INTO "jobs" VALUES('a43558bd-d5e5-4512-a685-dea4634353de','2026-12-31 16:48:55.030214','{"seed":1,"samples":20,"theory":{"shape":[4,4],"kappa":0.2705,"lambda":0.022},"plain":false,"chains":null,"thinning":null,"kind":"hmc"}','{"model_id":null,"ensemble_id":"8466fcfb-a423-46f0-b9cc-08db8aa9db9e","ensemble_ids":null}',NULL,'cancelled');
CREATE TABLE models (
	id VARCHAR NOT NULL, 
	created_at DATETIME NOT NULL, 
	job_id VARCHAR, 
	theory JSON NOT NULL, 
	ready BOOLEAN NOT NULL, 
	training JSON, 
	PRIMARY KEY (id), 
	FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "models" VALUES('4e9f69b4-a060-4e88-b590-7ba4717ef8d7','2026-12-31 16:48:54.974961','3f2141a0-3b4b-4d15-842f-d8b11172391d','{"shape":[4,4],"kappa":0.2705,"lambda":0.022}',0,NULL);
CREATE TABLE notifications (
    message_uuid TEXT NOT NULL DEFAULT (hex(randomblob(16))) PRIMARY KEY,
    destination_uuid TEXT NOT NULL,
    topic TEXT,
    message TEXT NOT NULL,
    created_at_epoch_ms INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000), "serialization" TEXT DEFAULT NULL, "consumed" BOOLEAN NOT NULL DEFAULT FALSE, consumed_by_function_id INTEGER,
    FOREIGN KEY (destination_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE "operation_outputs" (
    workflow_uuid TEXT NOT NULL,
    function_id INTEGER NOT NULL,
    function_name TEXT NOT NULL DEFAULT '',
    output TEXT,
    error TEXT,
    child_workflow_id TEXT,
    started_at_epoch_ms INTEGER,
    completed_at_epoch_ms INTEGER,
    serialization TEXT,
    application_name TEXT DEFAULT NULL,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    PRIMARY KEY (workflow_uuid, function_id)
);
INSERT INTO "operation_outputs" VALUES('73cac2f0-adfb-4a48-962e-2b16609959e4',1,'read','{"model_id":null,"ensemble_id":"208ffc59-a30b-49ef-912c-d1d57a08feff","ensemble_ids":null,"id":"73cac2f0-adfb-4a48-962e-2b16609959e4","kind":"hmc","status":"running","spec":{"seed":1,"samples":50,"theory":{"shape":[4,4],"kappa":0.2705,"lambda":0.022},"plain":false,"chains":null,"thinning":null,"kind":"hmc"},"progress":null,"result":null,"error":null,"created_at":"2026-12-31T16:48:47.971082Z"}',NULL,NULL,1798735732535,1798735732541,'portable_json','scorefield',1798735732000);
INSERT INTO "operation_outputs" VALUES('73cac2f0-adfb-4a48-962e-2b16609959e4',2,'run_hmc','{"theory":{"shape":[4,4],"kappa":0.2705,"lambda":0.022},"method":"hmc","seed":1,"samples":50,"effective_samples":48,"ess":0.9622641509433957,"reliable":false,"problems":["Chains of 12 configurations are too short for τ_int = 0.5, which needs at least 26 in each and 104 in all: take more samples, or run HMC alone with more thinning.","There are 48 effective samples, and errors need 100: take more samples, or run HMC alone with more thinning."],"diagnostics":{"tau_int":0.5196078431372552,"r_hat":0.9710626766609542,"virial_z":-0.42706244489217676,"zero_mode_virial_z":-0.6377387633590255,"plain":false,"chains":4,"thinning":5,"step_size":1.284387753932165,"trajectory_length":1.5707963267948966,"warmup_trajectories":95,"warmup_converged":true,"trajectories":260,"acceptance":0.9317988815383236,"divergences":0,"warmup_seconds":1.8199515680004197,"seconds":1.8456452319999244},"observables":{},"unchecked":{"magnetization":{"value":-0.20897924148477615,"error":0.14920325487786973},"abs_magnetization":{"value":0.9166299860831351,"error":0.07331440006047908},"susceptibility":{"value":17.49997322386978,"error":2.5095608925473436},"abs_susceptibility":{"value":4.056604721681486,"error":0.748820926055231},"binder_cumulant":{"value":0.3433235710013035,"error":0.06958858988298358},"action_density":{"value":0.36793795013053215,"error":0.024015194421322283},"phi_squared":{"value":1.5579224033753976,"error":0.14844951975073822}}}',NULL,NULL,1798735732544,1798735734529,'portable_json','scorefield',1798735734000);
INSERT INTO "operation_outputs" VALUES('6d7a99cb-efe7-41c1-8c6e-4e58050ebf42',1,'read','{"model_id":null,"ensemble_id":"ec46f853-e37c-4c8e-b3e1-3ca2ede075fc","ensemble_ids":null,"id":"6d7a99cb-efe7-41c1-8c6e-4e58050ebf42","kind":"hmc","status":"running","spec":{"seed":1,"samples":10000000,"theory":{"shape":[1024,1024],"kappa":0.2705,"lambda":0.022},"plain":false,"chains":null,"thinning":null,"kind":"hmc"},"progress":null,"result":null,"error":null,"created_at":"2026-12-31T16:48:54.662152Z"}',NULL,NULL,1798735734722,1798735734723,'portable_json','scorefield',1798735734000);
INSERT INTO "operation_outputs" VALUES('6d7a99cb-efe7-41c1-8c6e-4e58050ebf42',2,'run_hmc',NULL,'{"name":"InputError","message":"cannot write /data/ensembles/ec46f853-e37c-4c8e-b3e1-3ca2ede075fc/ensemble.h5: 83,887.12 GB are needed, and 83.95 GB free","code":null}',NULL,1798735734725,1798735734726,'portable_json','scorefield',1798735734000);
INSERT INTO "operation_outputs" VALUES('db892e43-d8ca-4547-bf38-bb2c43e57ccf',1,'read','{"model_id":null,"ensemble_id":"76c1c59d-f219-421c-9bee-efab6381117d","ensemble_ids":null,"id":"db892e43-d8ca-4547-bf38-bb2c43e57ccf","kind":"hmc","status":"running","spec":{"seed":1,"samples":2000,"theory":{"shape":[4,4],"kappa":0.2705,"lambda":0.022},"plain":false,"chains":null,"thinning":100,"kind":"hmc"},"progress":null,"result":null,"error":null,"created_at":"2026-12-31T16:48:54.866212Z"}',NULL,NULL,1798735734931,1798735734933,'portable_json','scorefield',1798735734000);
CREATE TABLE queues (
    queue_id TEXT PRIMARY KEY DEFAULT (hex(randomblob(16))),
    name TEXT NOT NULL UNIQUE,
    concurrency INTEGER,
    worker_concurrency INTEGER,
    rate_limit_max INTEGER,
    rate_limit_period_sec REAL,
    priority_enabled BOOLEAN NOT NULL DEFAULT FALSE,
    partition_queue BOOLEAN NOT NULL DEFAULT FALSE,
    polling_interval_sec REAL NOT NULL DEFAULT 1.0,
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    updated_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL, "partition_concurrency" INTEGER DEFAULT NULL, "partition_worker_concurrency" INTEGER DEFAULT NULL, "partition_rate_limit_max" INTEGER DEFAULT NULL, "partition_rate_limit_period_sec" REAL DEFAULT NULL);
INSERT INTO "queues" VALUES('B235F45CD70F9E2F731F4D73A0549669','compute',NULL,1,NULL,NULL,1,0,0.1,1798735731000,1798735731429,'scorefield',NULL,NULL,NULL,NULL);
CREATE TABLE streams (
    workflow_uuid TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    "offset" INTEGER NOT NULL, function_id INTEGER NOT NULL DEFAULT 0, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, key, "offset"),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
INSERT INTO "streams" VALUES('73cac2f0-adfb-4a48-962e-2b16609959e4','progress','{"stage":"warm-up","completed":1,"total":null,"metrics":{}}',0,2,'portable_json');
INSERT INTO "streams" VALUES('73cac2f0-adfb-4a48-962e-2b16609959e4','progress','{"stage":"warm-up","completed":45,"total":null,"metrics":{}}',1,2,'portable_json');
INSERT INTO "streams" VALUES('73cac2f0-adfb-4a48-962e-2b16609959e4','progress','{"stage":"hmc","completed":50,"total":50,"metrics":{}}',2,2,'portable_json');
INSERT INTO "streams" VALUES('73cac2f0-adfb-4a48-962e-2b16609959e4','progress','{"stage":"analysis","completed":0,"total":null,"metrics":{}}',3,2,'portable_json');
INSERT INTO "streams" VALUES('db892e43-d8ca-4547-bf38-bb2c43e57ccf','progress','{"stage":"warm-up","completed":1,"total":null,"metrics":{}}',0,2,'portable_json');
INSERT INTO "streams" VALUES('db892e43-d8ca-4547-bf38-bb2c43e57ccf','progress','{"stage":"hmc","completed":70,"total":2000,"metrics":{}}',1,2,'portable_json');
CREATE TABLE workflow_events (
    workflow_uuid TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, key),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_events_history (
    workflow_uuid TEXT NOT NULL,
    function_id INTEGER NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, function_id, key),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid)
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_input (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    inputs TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
INSERT INTO "workflow_input" VALUES('73cac2f0-adfb-4a48-962e-2b16609959e4','{"namedArgs":{},"positionalArgs":["73cac2f0-adfb-4a48-962e-2b16609959e4"]}',1798735727000);
INSERT INTO "workflow_input" VALUES('6d7a99cb-efe7-41c1-8c6e-4e58050ebf42','{"namedArgs":{},"positionalArgs":["6d7a99cb-efe7-41c1-8c6e-4e58050ebf42"]}',1798735734000);
INSERT INTO "workflow_input" VALUES('db892e43-d8ca-4547-bf38-bb2c43e57ccf','{"namedArgs":{},"positionalArgs":["db892e43-d8ca-4547-bf38-bb2c43e57ccf"]}',1798735734000);
INSERT INTO "workflow_input" VALUES('169b230a-5211-49ea-98d1-bbd2d9e80389','{"namedArgs":{},"positionalArgs":["169b230a-5211-49ea-98d1-bbd2d9e80389"]}',1798735734000);
INSERT INTO "workflow_input" VALUES('3f2141a0-3b4b-4d15-842f-d8b11172391d','{"namedArgs":{},"positionalArgs":["3f2141a0-3b4b-4d15-842f-d8b11172391d"]}',1798735734000);
INSERT INTO "workflow_input" VALUES('a43558bd-d5e5-4512-a685-dea4634353de','{"namedArgs":{},"positionalArgs":["a43558bd-d5e5-4512-a685-dea4634353de"]}',1798735735000);
CREATE TABLE workflow_output (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    output TEXT,
    error TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
INSERT INTO "workflow_output" VALUES('73cac2f0-adfb-4a48-962e-2b16609959e4','{"theory":{"shape":[4,4],"kappa":0.2705,"lambda":0.022},"method":"hmc","seed":1,"samples":50,"effective_samples":48,"ess":0.9622641509433957,"reliable":false,"problems":["Chains of 12 configurations are too short for τ_int = 0.5, which needs at least 26 in each and 104 in all: take more samples, or run HMC alone with more thinning.","There are 48 effective samples, and errors need 100: take more samples, or run HMC alone with more thinning."],"diagnostics":{"tau_int":0.5196078431372552,"r_hat":0.9710626766609542,"virial_z":-0.42706244489217676,"zero_mode_virial_z":-0.6377387633590255,"plain":false,"chains":4,"thinning":5,"step_size":1.284387753932165,"trajectory_length":1.5707963267948966,"warmup_trajectories":95,"warmup_converged":true,"trajectories":260,"acceptance":0.9317988815383236,"divergences":0,"warmup_seconds":1.8199515680004197,"seconds":1.8456452319999244},"observables":{},"unchecked":{"magnetization":{"value":-0.20897924148477615,"error":0.14920325487786973},"abs_magnetization":{"value":0.9166299860831351,"error":0.07331440006047908},"susceptibility":{"value":17.49997322386978,"error":2.5095608925473436},"abs_susceptibility":{"value":4.056604721681486,"error":0.748820926055231},"binder_cumulant":{"value":0.3433235710013035,"error":0.06958858988298358},"action_density":{"value":0.36793795013053215,"error":0.024015194421322283},"phi_squared":{"value":1.5579224033753976,"error":0.14844951975073822}}}',NULL,1798735734000);
INSERT INTO "workflow_output" VALUES('6d7a99cb-efe7-41c1-8c6e-4e58050ebf42',NULL,'{"name":"InputError","message":"cannot write /data/ensembles/ec46f853-e37c-4c8e-b3e1-3ca2ede075fc/ensemble.h5: 83,887.12 GB are needed, and 83.95 GB free","code":null}',1798735734000);
CREATE TABLE workflow_schedules (
    schedule_id TEXT PRIMARY KEY,
    schedule_name TEXT NOT NULL UNIQUE,
    workflow_name TEXT NOT NULL,
    workflow_class_name TEXT,
    schedule TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'ACTIVE',
    context TEXT NOT NULL
, "last_fired_at" TEXT DEFAULT NULL, "automatic_backfill" BOOLEAN NOT NULL DEFAULT FALSE, "cron_timezone" TEXT DEFAULT NULL, "queue_name" TEXT DEFAULT NULL, "application_name" TEXT DEFAULT NULL, "object_name" TEXT DEFAULT NULL, "object_id" TEXT DEFAULT NULL, "queue_partition_key" TEXT DEFAULT NULL);
CREATE TABLE workflow_status (
    workflow_uuid TEXT PRIMARY KEY,
    status TEXT,
    name TEXT,
    authenticated_user TEXT,
    assumed_role TEXT,
    authenticated_roles TEXT,
    request TEXT,
    output TEXT,
    error TEXT,
    executor_id TEXT,
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    updated_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    application_version TEXT,
    application_id TEXT,
    class_name TEXT DEFAULT NULL,
    config_name TEXT DEFAULT NULL,
    recovery_attempts INTEGER DEFAULT 0,
    queue_name TEXT,
    workflow_timeout_ms INTEGER,
    workflow_deadline_epoch_ms INTEGER,
    inputs TEXT,
    started_at_epoch_ms INTEGER,
    deduplication_id TEXT,
    priority INTEGER NOT NULL DEFAULT 0
, queue_partition_key TEXT, forked_from TEXT, "owner_xid" TEXT DEFAULT NULL, "parent_workflow_id" TEXT DEFAULT NULL, "serialization" TEXT DEFAULT NULL, "delay_until_epoch_ms" BIGINT DEFAULT NULL, "was_forked_from" BOOLEAN NOT NULL DEFAULT FALSE, "rate_limited" BOOLEAN NOT NULL DEFAULT FALSE, "completed_at" BIGINT, "attributes" TEXT, "schedule_name" TEXT, "debounce_deadline_epoch_ms" BIGINT DEFAULT NULL, "is_debounced" BOOLEAN NOT NULL DEFAULT FALSE, "application_name" TEXT DEFAULT NULL, "creator_xid" TEXT DEFAULT NULL, "suspend_key" TEXT DEFAULT NULL, "archive_pending" BOOLEAN DEFAULT NULL, "result_waiter_ids" TEXT DEFAULT NULL, "object_name" TEXT DEFAULT NULL, "object_id" TEXT DEFAULT NULL);
INSERT INTO "workflow_status" VALUES('73cac2f0-adfb-4a48-962e-2b16609959e4','SUCCESS','job',NULL,NULL,NULL,NULL,NULL,NULL,'worker-0',1798735727000,1798735734000,'1',NULL,NULL,NULL,1,'compute',NULL,NULL,NULL,1798735732000,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798735734000,'null',NULL,NULL,0,'scorefield','c87164e6-d0f9-4378-941f-b47b0c46ee79',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('6d7a99cb-efe7-41c1-8c6e-4e58050ebf42','ERROR','job',NULL,NULL,NULL,NULL,NULL,NULL,'worker-0',1798735734000,1798735734000,'1',NULL,NULL,NULL,1,'compute',NULL,NULL,NULL,1798735734000,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798735734000,'null',NULL,NULL,0,'scorefield','8c0148b6-5189-4889-a225-ef4ed52d2033',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('db892e43-d8ca-4547-bf38-bb2c43e57ccf','PENDING','job',NULL,NULL,NULL,NULL,NULL,NULL,'worker-0',1798735734000,1798735734000,'1',NULL,NULL,NULL,1,'compute',NULL,NULL,NULL,1798735734000,NULL,0,NULL,NULL,'e24e11f1-eac9-423b-8ef9-c07e25f93a61',NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'scorefield','a5f4b9f4-0f90-45a6-a3c1-5de6a68d7420',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('169b230a-5211-49ea-98d1-bbd2d9e80389','DELAYED','job',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798735734000,1798735734000,'1',NULL,NULL,NULL,0,'compute',NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'portable_json',4952335734921,0,0,NULL,'null',NULL,NULL,0,'scorefield','a2815bb5-ff75-4427-b9f0-e8a5d3870a05',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('3f2141a0-3b4b-4d15-842f-d8b11172391d','ENQUEUED','job',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798735734000,1798735734000,'1',NULL,NULL,NULL,0,'compute',NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,NULL,'null',NULL,NULL,0,'scorefield','e631cafe-4840-4735-baea-13ee2f4c4877',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('a43558bd-d5e5-4512-a685-dea4634353de','CANCELLED','job',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798735735000,1798735735000,'1',NULL,NULL,NULL,0,'compute',NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798735735000,'null',NULL,NULL,0,'scorefield','9fc29d89-16f9-40c4-bf85-c45e28a87e5c',NULL,NULL,NULL,NULL,NULL);
CREATE INDEX ix_jobs_created_at ON jobs (created_at);
CREATE INDEX ix_models_created_at ON models (created_at);
CREATE INDEX ix_ensembles_created_at ON ensembles (created_at);
CREATE INDEX workflow_status_created_at_index ON workflow_status (created_at);
CREATE INDEX idx_workflow_topic ON notifications (destination_uuid, topic);
CREATE INDEX "idx_workflow_status_delayed" ON "workflow_status" ("delay_until_epoch_ms") WHERE status = 'DELAYED';
CREATE INDEX "idx_workflow_status_forked_from" ON "workflow_status" ("forked_from") WHERE "forked_from" IS NOT NULL;
CREATE INDEX "idx_workflow_status_parent_workflow_id" ON "workflow_status" ("parent_workflow_id") WHERE "parent_workflow_id" IS NOT NULL;
CREATE UNIQUE INDEX "uq_workflow_status_dedup_id" ON "workflow_status" ("queue_name", "deduplication_id") WHERE "deduplication_id" IS NOT NULL;
CREATE INDEX "idx_workflow_status_pending" ON "workflow_status" ("created_at") WHERE "status" = 'PENDING';
CREATE INDEX "idx_workflow_status_failed" ON "workflow_status" ("status", "created_at") WHERE "status" IN ('ERROR', 'CANCELLED', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED');
CREATE INDEX "idx_workflow_status_rate_limited" ON "workflow_status" ("queue_name", "started_at_epoch_ms") WHERE "rate_limited" = TRUE;
CREATE INDEX "idx_workflow_status_completed_at" ON "workflow_status" ("completed_at") WHERE "completed_at" IS NOT NULL;
CREATE INDEX "idx_workflow_status_started_at" ON "workflow_status" ("started_at_epoch_ms") WHERE "started_at_epoch_ms" IS NOT NULL;
CREATE INDEX "idx_workflow_status_schedule_name" ON "workflow_status" ("schedule_name") WHERE "schedule_name" IS NOT NULL;
CREATE UNIQUE INDEX "uq_application_versions_owner_version"
    ON application_versions ("application_name", "version_name")
    WHERE "application_name" IS NOT NULL;
CREATE UNIQUE INDEX "uq_application_versions_unclaimed_version"
    ON application_versions ("version_name")
    WHERE "application_name" IS NULL;
CREATE INDEX idx_workflow_input_retention
    ON workflow_input (retention_timestamp);
CREATE INDEX idx_workflow_output_retention
    ON workflow_output (retention_timestamp);
CREATE INDEX idx_operation_outputs_retention
    ON operation_outputs (retention_timestamp);
CREATE INDEX "idx_workflow_status_in_flight_v2" ON "workflow_status" ("queue_name", "status", "priority", "created_at", "application_name") WHERE "status" IN ('ENQUEUED', 'PENDING');
CREATE INDEX "idx_workflow_status_partition_dequeue_v3" ON "workflow_status" ("queue_name", "status", "queue_partition_key", "priority", "created_at", "workflow_uuid", "application_name") WHERE "status" IN ('ENQUEUED', 'PENDING') AND "queue_partition_key" IS NOT NULL;
CREATE INDEX "idx_operation_outputs_completed_at_function_name_v2" ON "operation_outputs" ("completed_at_epoch_ms", "function_name", "application_name");
CREATE INDEX "idx_application_versions_timestamp" ON "application_versions" ("version_timestamp" DESC);
CREATE INDEX "idx_application_versions_owner_timestamp" ON "application_versions" ("application_name", "version_timestamp" DESC);
CREATE INDEX "idx_workflow_status_suspended" ON "workflow_status" ("delay_until_epoch_ms") WHERE "status" = 'SUSPENDED';
CREATE INDEX "idx_workflow_status_deadline_v2" ON "workflow_status" ("workflow_deadline_epoch_ms") WHERE "status" IN ('ENQUEUED', 'PENDING', 'DELAYED', 'SUSPENDED') AND "workflow_deadline_epoch_ms" IS NOT NULL;
CREATE INDEX "idx_external_objects_store_created_at" ON "external_objects" ("store_id", "created_at");
CREATE INDEX "idx_workflow_status_archive_pending" ON "workflow_status" ("application_name", "completed_at", "workflow_uuid") WHERE "archive_pending" IS TRUE;
CREATE INDEX "idx_workflow_status_object" ON "workflow_status" ("object_name", "created_at", "application_name") WHERE "object_name" IS NOT NULL;
CREATE INDEX "idx_workflow_status_object_id" ON "workflow_status" ("object_id", "created_at", "application_name") WHERE "object_id" IS NOT NULL;
COMMIT;
