openapi: 3.1.0
info:
  title: ramet
  version: 0.2.0
  license: {name: Apache-2.0, identifier: Apache-2.0}
  description: >-
    E2B's routes, with ramet's additions in members named `ramet` and under /ramet/v1. api.md explains
    access, limits and errors. A member that is null counts as absent, and one that is not listed is
    ignored, except in `network`. The daemon's Unix socket needs no key. An operation
    with `x-administrator` answers 403 to any other key.
servers:
  - {url: "http://127.0.0.1:{port}", description: The port that `ramet env` prints, variables: {port: {default: "7070"}}}
security: [{apiKey: []}, {bearer: []}]
tags:
  - {name: sandboxes}
  - {name: snapshots}
  - {name: templates}
  - {name: volumes}
  - {name: events, description: "E2B's lifecycle events and webhooks; see monitoring.md"}
  - {name: commands, description: "Connect calls with the JSON codec, for one sandbox"}
  - {name: files, description: For one sandbox}
  - {name: keys}
  - {name: host}

paths:
  /v2/sandboxes:
    post: &create
      tags: [sandboxes]
      summary: Create a sandbox
      parameters: [$ref: "#/components/parameters/IdempotencyKey"]
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/NewSandbox"}}}
      responses:
        "201": &sandbox {$ref: "#/components/responses/Sandbox"}
        default: &error {$ref: "#/components/responses/Error"}
    get:
      tags: [sandboxes]
      summary: List sandboxes
      parameters:
        - $ref: "#/components/parameters/Metadata"
        - $ref: "#/components/parameters/State"
        - {name: template, in: query, schema: {type: string}}
        - {name: startedAfter, in: query, description: Inclusive, schema: {type: string, format: date-time}}
        - {name: order, in: query, description: By age, schema: {type: string, enum: [asc, desc], default: desc}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 100}}
        - $ref: "#/components/parameters/NextToken"
      responses:
        "200": &infos
          description: Sandboxes, without their tokens
          headers: &paged
            X-Next-Token: {description: Present if there is more, schema: {type: string}}
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Info"}}}}
        default: *error
  /sandboxes:
    post: *create
    get:
      tags: [sandboxes]
      summary: List running sandboxes, in one page
      parameters: [$ref: "#/components/parameters/Metadata"]
      responses: {"200": *infos, default: *error}
  /sandboxes/metrics:
    get:
      tags: [sandboxes]
      summary: The latest metrics of several sandboxes
      parameters:
        - {name: sandbox_ids, in: query, required: true, description: Up to 100 ids with commas between, schema: {type: string}}
      responses:
        "200":
          description: By id. A sandbox that is not running, or does not answer within 10 s, is left out.
          content:
            application/json:
              schema:
                type: object
                required: [sandboxes]
                properties:
                  sandboxes: {type: object, additionalProperties: {$ref: "#/components/schemas/Metric"}}
        default: *error
  /sandboxes/{id}:
    parameters: &id [$ref: "#/components/parameters/Id"]
    get:
      tags: [sandboxes]
      summary: Describe a sandbox
      parameters: [$ref: "#/components/parameters/State"]
      responses:
        "200":
          description: The sandbox, with its tokens
          content: {application/json: {schema: {$ref: "#/components/schemas/Info"}}}
        default: *error
    delete:
      tags: [sandboxes]
      summary: Kill and remove a sandbox, after its writes have been committed to its volumes
      parameters: [{name: discard, in: query, description: True drops those writes, schema: {type: boolean}}]
      responses: &nothing {"204": {description: Done}, default: *error}
  /v2/sandboxes/{id}/connect: &connect
    parameters: *id
    post:
      tags: [sandboxes]
      summary: Get a sandbox's tokens, and resume it if it is paused (201)
      requestBody: &resumption
        content:
          application/json:
            schema:
              type: object
              properties:
                timeout: {$ref: "#/components/schemas/Timeout", description: Never shortens the time to live. Default 300.}
                memory: {type: [boolean, "null"], description: False boots a paused sandbox from its disk}
                cpuCount: {type: [integer, "null"], description: Refused unless it equals the sandbox's value}
                memoryMB: {type: [integer, "null"], description: Refused unless it equals the sandbox's value}
                ramet:
                  type: [object, "null"]
                  properties:
                    node: {type: [string, "null"], description: "In a cluster, the node to run on"}
                    keep_ttl: {type: [boolean, "null"], description: Leaves the sandbox's time to live unchanged}
      responses: {"200": *sandbox, "201": *sandbox, default: *error}
  /sandboxes/{id}/connect: *connect
  /sandboxes/{id}/resume:
    parameters: *id
    post:
      tags: [sandboxes]
      summary: Resume a sandbox; 409 if it is running
      requestBody: *resumption
      responses: {"201": *sandbox, default: *error}
  /sandboxes/{id}/timeout:
    parameters: *id
    post:
      tags: [sandboxes]
      summary: Restart a sandbox's time to live
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [timeout]
              properties:
                timeout: {$ref: "#/components/schemas/Timeout"}
                ramet:
                  type: [object, "null"]
                  properties: {ttl_ms: {$ref: "#/components/schemas/TtlMs"}}
      responses: *nothing
  /sandboxes/{id}/refreshes:
    parameters: *id
    post:
      tags: [sandboxes]
      summary: Keep a sandbox for at least so many more seconds
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties: {duration: {type: [integer, "null"], minimum: 0, maximum: 3600, default: 15}}
      responses: *nothing
  /sandboxes/{id}/paused-retention:
    parameters: *id
    put:
      tags: [sandboxes]
      summary: Set how long a sandbox may stay paused
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties: {pausedRetentionSeconds: {$ref: "#/components/schemas/Retention"}}
      responses: *nothing
  /sandboxes/{id}/pause:
    parameters: *id
    post:
      tags: [sandboxes]
      summary: Pause a sandbox; 409 if it is paused
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties: {memory: {type: [boolean, "null"], description: False stores only the disk}}
      responses: *nothing
  /sandboxes/{id}/fork:
    parameters: *id
    post:
      tags: [sandboxes]
      summary: Fork a running or paused sandbox into resealed children
      parameters: [$ref: "#/components/parameters/IdempotencyKey"]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                count: {type: [integer, "null"], minimum: 1, maximum: 100, default: 1}
                timeout: {$ref: "#/components/schemas/Timeout", description: Default 15}
                ramet:
                  type: [object, "null"]
                  properties:
                    ttl_ms: {type: [integer, "null"], minimum: -1, description: "0 means no limit, and -1 means the parent's time to live"}
                    name: {type: [string, "null"], description: "Names the children NAME-0, NAME-1 and so on"}
                    node: {type: [string, "null"], description: "In a cluster, the node to run on"}
                    allow_shared: &allow_shared {type: [boolean, "null"], description: "Goes on although a generator of keys cannot be renewed, which is otherwise the error fork_unsafe. Not with strict."}
                    strict: &strict {type: [boolean, "null"], description: "Also refuses a suspected generator, or a credential that cannot be revoked, whatever the daemon's setting"}
                    bound: &bound {type: [boolean, "null"], description: Removes the new sandboxes when this connection closes}
      responses:
        "201":
          description: A result for each child. Any other status means that no child was started.
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  properties:
                    sandbox: {$ref: "#/components/schemas/Sandbox"}
                    error: {$ref: "#/components/schemas/Error"}
        default: *error
  /sandboxes/{id}/metrics:
    parameters: *id
    get:
      tags: [sandboxes]
      summary: A running guest's samples of up to the last hour, five seconds apart
      parameters:
        - {name: start, in: query, description: Unix seconds, schema: {type: integer, minimum: 0}}
        - {name: end, in: query, description: Unix seconds, schema: {type: integer, minimum: 0}}
      responses:
        "200":
          description: Oldest first
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Metric"}}}}
        default: *error
  /sandboxes/{id}/network:
    parameters: *id
    put:
      tags: [sandboxes]
      summary: Replace all of a sandbox's egress rules
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                allow_internet_access: {type: [boolean, "null"], default: true}
                allowOut: &allow {$ref: "#/components/schemas/Texts", description: "Rules as in network.md, which win over denyOut. By itself, allowOut denies nothing."}
                denyOut: &deny {$ref: "#/components/schemas/Texts", description: Addresses and ranges}
                rules: &headerRules
                  description: "Headers that the host adds to HTTPS requests, by NAME or *.SUFFIX, as in network.md. Replies show each value as <hidden>, and a change that sends that back keeps the value."
                  type: [object, "null"]
                  maxProperties: 64
                  additionalProperties:
                    type: [array, "null"]
                    items:
                      type: object
                      additionalProperties: false
                      properties:
                        transform:
                          type: [object, "null"]
                          additionalProperties: false
                          properties:
                            headers: {type: [object, "null"], additionalProperties: {type: string}}
                ramet:
                  type: [object, "null"]
                  properties:
                    brokers: {$ref: "#/components/schemas/Texts"}
                    inherited: &inherited {type: [boolean, "null"], description: "The rules came from a snapshot or from someone else, and open no closed range"}
      responses: *nothing
  /v2/sandboxes/{id}/logs:
    parameters: *id
    get:
      tags: [sandboxes]
      summary: A sandbox's events, and the starts and ends of its commands
      parameters: &log_query
        - {name: cursor, in: query, description: The time to begin at in Unix milliseconds, schema: &log_time {type: integer, minimum: 0, maximum: 253402300799999}}
        - &log_limit {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 1000, default: 1000}}
        - {name: direction, in: query, schema: {enum: [forward, backward], default: forward}}
        - {name: level, in: query, description: The lowest level, schema: {enum: [debug, info, warn, error]}}
        - {name: search, in: query, description: Text that each message contains, schema: {type: string}}
      responses: &log
        "200":
          description: The entries
          content:
            application/json:
              schema:
                type: object
                required: [logs]
                properties: {logs: &log_entries {type: array, items: {type: object, required: [timestamp, level, message]}}}
        default: *error
  /sandboxes/{id}/logs:
    parameters: *id
    get:
      tags: [sandboxes]
      summary: The same log, also as lines
      parameters: [{name: start, in: query, description: The same as cursor, schema: *log_time}, *log_limit]
      responses:
        "200":
          description: The entries
          content:
            application/json:
              schema:
                type: object
                required: [logs, logEntries]
                properties: {logs: {type: array, items: {type: object, required: [timestamp, line]}}, logEntries: *log_entries}
        default: *error
  /ramet/v1/sandboxes/{id}/logs:
    parameters: *id
    get:
      tags: [sandboxes]
      summary: The guest's console and the VMM's log
      responses:
        "200":
          description: The end of each log
          content:
            application/json:
              schema:
                type: object
                required: [console, vmm, ended]
                properties: {console: {type: string}, vmm: {type: string}, ended: {type: boolean}}
        default: *error
  /ramet/v1/sandboxes/{id}/egress:
    parameters: *id
    get:
      tags: [sandboxes]
      summary: What a sandbox has tried to reach
      responses: &object
        "200":
          description: As the CLI's --json prints it; see cli.md
          content: {application/json: {schema: {type: object}}}
        default: *error
  /ramet/v1/sandboxes/{id}/history:
    parameters: *id
    get:
      tags: [sandboxes]
      summary: A page of the history of a live or an ended sandbox; see history.md
      parameters:
        - &after {name: after, in: query, description: The first steps above this number, schema: {type: integer, minimum: 0}}
        - &before {name: before, in: query, description: Only steps below this number, schema: {type: integer, minimum: 0}}
        - &kind {name: kind, in: query, description: "Kinds of steps, with commas between them", schema: {type: string}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
      responses: &history
        "200":
          description: See history.md
          content: {application/json: {schema: {type: object}}}
        default: *error
  /ramet/v1/sandboxes/{id}/history/export:
    parameters: *id
    get:
      tags: [sandboxes]
      summary: All steps of a history
      parameters: [*after, *before, *kind]
      responses:
        "200": {description: A line of JSON for each, content: {application/x-ndjson: {}}}
        default: *error
  /ramet/v1/sandboxes/{id}/history/checkpoint:
    parameters: *id
    get:
      tags: [sandboxes]
      summary: The snapshot of the nearest checkpoint up to a step
      parameters:
        - {name: step, in: query, description: The default is the last, schema: {type: integer, minimum: 1}}
      responses: *history
  /ramet/v1/tree:
    get:
      tags: [sandboxes]
      summary: Live and ended sandboxes and snapshots, each with its parent
      parameters:
        - {name: ended, in: query, description: How many of the latest ended sandboxes, schema: {type: integer, minimum: 0, maximum: 100000, default: 5000}}
        - {name: metadata, in: query, description: As in GET /v2/sandboxes, schema: {type: string}}
      responses: *history
  /ramet/v1/sandboxes/{id}/stats:
    parameters: *id
    get:
      tags: [sandboxes]
      summary: What a sandbox uses of its host; see monitoring.md
      responses: *object
  /ramet/v1/stats:
    get:
      tags: [sandboxes]
      summary: What sandboxes use of their hosts, and for the administrator each host's capacity
      parameters:
        - {name: sandbox_ids, in: query, description: "Up to 1,024 ids or names, with commas between them", schema: {type: string}}
        - $ref: "#/components/parameters/Metadata"
        - {name: state, in: query, description: "As in GET /v2/sandboxes. The default is running, or with sandbox_ids any.", schema: {type: string}}
      responses: *object
  /ramet/v1/sandboxes/{id}/diff:
    parameters: *id
    get:
      tags: [sandboxes]
      summary: The paths that a sandbox has added, changed or deleted; see diff.md
      parameters:
        - name: since
          in: query
          description: A snapshot, a sandbox or the sandbox's image. The default is what it was created from.
          schema: {type: string, minLength: 1}
        - {name: path, in: query, schema: {type: array, maxItems: 256, items: {type: string, minLength: 1}}}
        - {name: patch, in: query, schema: {type: boolean, default: false}}
        - {name: max_file_bytes, in: query, schema: {type: integer, minimum: 0, maximum: 33554432, default: 33554432}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100000, default: 1000}}
        - {name: next_token, in: query, schema: {type: string}}
      responses:
        "200":
          description: One page, sorted by path
          content:
            application/json:
              schema:
                type: object
                required: [since, changes, truncated, next_token]
                properties:
                  since:
                    type: object
                    required: [type, name]
                    properties: {type: {enum: [image, snapshot, sandbox]}, name: {type: string}}
                  changes:
                    type: array
                    items:
                      type: object
                      required: [change, path, before, after]
                      properties:
                        change: {enum: [A, C, D]}
                        path: {type: string}
                        path_base64: {type: string, description: Only if the path is not UTF-8}
                        before: &changedFile
                          type: [object, "null"]
                          properties:
                            type: {enum: [file, directory, symlink, other]}
                            mode: {type: string}
                            uid: {type: integer}
                            gid: {type: integer}
                            size: {type: integer}
                        after: *changedFile
                        patch: {type: string}
                        patch_base64: {type: string, description: In place of a patch that is not UTF-8 or has NULs}
                        binary: {type: boolean}
                        omitted: {enum: [too_large, git]}
                  truncated: {type: boolean}
                  next_token: {type: [string, "null"]}
        default: *error
  /ramet/v1/sandboxes/{id}/rollback:
    parameters: *id
    post:
      tags: [sandboxes]
      summary: Put a sandbox's memory and disk back to a snapshot, and reseal it
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [snapshot]
              properties:
                snapshot: {type: string, minLength: 1}
      responses:
        "200":
          description: The sandbox runs, with the same id and tokens and a new epoch.
          content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}
        default: *error
  /ramet/v1/sandboxes/{id}/audit:
    parameters: *id
    post:
      tags: [sandboxes]
      summary: What a fork of a running sandbox would renew, keep and share
      responses: *object
  /ramet/v1/sandboxes/{id}/ports:
    parameters: *id
    post:
      tags: [sandboxes]
      summary: Forward a port of the host's loopback to the guest
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [port]
              properties:
                port: &port {type: integer, minimum: 1, maximum: 65535}
                host_port: {type: [integer, "null"], minimum: 0, maximum: 65535}
      responses: *object
    delete:
      tags: [sandboxes]
      summary: Stop forwarding a port
      parameters: [{name: port, in: query, required: true, schema: *port}]
      responses: *nothing
  /ramet/v1/sandboxes/{id}/docker:
    parameters: *id
    post:
      x-administrator: true
      tags: [sandboxes]
      summary: Forward a Unix socket to the guest's container engine, and return its {address}. Unix sockets only.
      responses: *object

  /events/sandboxes:
    get: &lifecycle
      tags: [events]
      summary: The kept lifecycle events of all nodes
      parameters:
        - {name: types, in: query, schema: {type: array, items: {$ref: "#/components/schemas/EventType"}}}
        - {name: offset, in: query, schema: {type: integer, minimum: 0, maximum: 2147483647, default: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100, default: 10}}
        - {name: orderAsc, in: query, schema: {type: boolean, default: false}}
      responses:
        "200":
          description: The newest first, unless orderAsc is set
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/LifecycleEvent"}}}}
        default: *error
  /events/sandboxes/{id}:
    parameters: [{name: id, in: path, required: true, description: A whole id, schema: {type: string, minLength: 1}}]
    get: *lifecycle
  /events/webhooks:
    post:
      tags: [events]
      summary: Register a webhook
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/WebhookSettings"
              required: [name, url, events, signatureSecret]
      responses:
        "201": &webhook
          description: The webhook, without its secret
          content: {application/json: {schema: {$ref: "#/components/schemas/Webhook"}}}
        default: *error
    get:
      tags: [events]
      summary: List the webhooks
      responses:
        "200":
          description: The oldest first
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Webhook"}}}}
        default: *error
  /events/webhooks/{name}:
    parameters: [{name: name, in: path, required: true, description: "An id, or a name that only one webhook has", schema: {type: string, minLength: 1}}]
    get: {tags: [events], summary: Describe a webhook, responses: {"200": *webhook, default: *error}}
    patch:
      tags: [events]
      summary: Replace the members that the body has
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/WebhookSettings"}}}}
      responses: {"200": *webhook, default: *error}
    delete: {tags: [events], summary: Remove a webhook, responses: {"200": {description: It is removed}, default: *error}}
  /sandboxes/{id}/snapshots:
    parameters: *id
    post:
      tags: [snapshots]
      summary: Store a snapshot, whose id serves as a templateID
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                name: {type: [string, "null"], description: NAME or NAME:TAG; random if absent}
                memory: {type: [boolean, "null"], default: true}
                ramet:
                  type: [object, "null"]
                  properties:
                    replace: {type: [boolean, "null"], default: true, description: False refuses a name that is taken}
                    allow_shared: *allow_shared
                    strict: *strict
      responses:
        "201": &snapshot
          description: The snapshot
          content: {application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}}
        default: *error
  /snapshots:
    get:
      tags: [snapshots]
      summary: List snapshots, by name
      parameters:
        - {name: sandboxID, in: query, schema: {type: string}}
        - {name: name, in: query, description: A name without a tag matches all of its tags, schema: {type: string}}
        - &page_limit {name: limit, in: query, description: Without a limit there is one page, schema: {type: integer, minimum: 1, maximum: 100}}
        - &page_token {$ref: "#/components/parameters/NextToken"}
      responses:
        "200":
          description: Snapshots
          headers: *paged
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}}}
        default: *error
  /templates/{name}:
    parameters: &name [{name: name, in: path, required: true, schema: {type: string, minLength: 1}}]
    get: &template_info
      tags: [templates]
      summary: Describe a template, with a page of its builds
      parameters: [*page_limit, *page_token]
      responses:
        "200":
          description: The template
          headers: *paged
          content: {application/json: {schema: {$ref: "#/components/schemas/Template"}}}
        default: *error
    delete: {tags: [snapshots], summary: "Remove a snapshot, or a template with all its tags", responses: *nothing}
  /ramet/v1/snapshots:
    put:
      tags: [snapshots]
      summary: Import an archive
      parameters:
        - {name: name, in: query, schema: {type: string}}
        - &replace {name: replace, in: query, schema: {type: boolean}}
      requestBody: &tar
        required: true
        content: {application/x-tar: {schema: {type: string, format: binary}}}
      responses: {"201": *snapshot, default: *error}
  /ramet/v1/snapshots/{name}:
    parameters: *name
    get: {tags: [snapshots], summary: Describe a snapshot, responses: {"200": *snapshot, default: *error}}
  /ramet/v1/snapshots/{name}/available:
    parameters: *name
    get: {tags: [snapshots], summary: Whether a snapshot could take this name, parameters: [*replace], responses: *nothing}
  /ramet/v1/snapshots/{name}/export:
    parameters: *name
    get:
      tags: [snapshots]
      summary: Export a snapshot
      responses: &archive
        "200": {description: A tar stream. A failure midway cuts it short., content: {application/x-tar: {}}}
        default: *error
  /ramet/v1/snapshots/{name}/oci:
    parameters: *name
    get:
      tags: [snapshots]
      summary: Export a snapshot's disk as a container image
      parameters: &tag [{name: tag, in: query, description: What the image is to be called. The default is the name., schema: {type: string}}]
      responses: *archive
  /ramet/v1/snapshots/{name}/verify:
    parameters: *name
    post: {tags: [snapshots], summary: Hash all of a snapshot anew, responses: {"200": *snapshot, default: *error}}

  /v3/templates:
    post:
      tags: [templates]
      summary: Create a build, which a later request starts
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                name: {type: [string, "null"], description: NAME or NAME:TAG}
                alias: {type: [string, "null"], description: The same as name}
                tags: {type: [array, "null"], items: {type: string}, maxItems: 32}
                cpuCount: {type: [integer, "null"], minimum: 1}
                memoryMB: {type: [integer, "null"], minimum: 1}
                minFreeDiskMb: {type: [integer, "null"], minimum: 0}
      responses:
        "202":
          description: The build
          content:
            application/json:
              schema:
                type: object
                required: [templateID, buildID, tags]
                properties: {templateID: {type: string}, buildID: {type: string}, tags: &texts {type: array, items: {type: string}}}
        default: *error
  /templates/{name}/files/{hash}:
    parameters:
      - &template {name: name, in: path, required: true, schema: {type: string, minLength: 1}}
      - &hash {name: hash, in: path, required: true, schema: {type: string, pattern: "^[0-9a-f]{64}$"}}
    get:
      tags: [templates]
      summary: Whether the files of a COPY are there, and where to put them
      responses:
        "201":
          description: The URL is valid for 24 hours, or until the daemon stops
          content:
            application/json:
              schema: {type: object, required: [present, url], properties: {present: {type: boolean}, url: {type: string}}}
        default: *error
  /ramet/v1/uploads/{hash}:
    parameters: [*hash]
    put:
      tags: [templates]
      summary: Upload those files, as a tar archive that may be compressed
      security: [{ticket: []}]
      parameters: [{name: expires, in: query, required: true, schema: {type: integer}}]
      requestBody: *tar
      responses: {"200": {description: Stored}, default: *error}
  /v2/templates/{name}/builds/{build}:
    parameters: &build [*template, {name: build, in: path, required: true, schema: {type: string, minLength: 1}}]
    post:
      tags: [templates]
      summary: Start a build, on either an image or a template
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                fromImage: {type: [string, "null"]}
                fromImageRegistry: &login {type: [object, "null"], properties: {username: {type: string}, password: {type: string}}}
                fromTemplate: {type: [string, "null"]}
                force: {type: [boolean, "null"], description: Takes nothing from the cache}
                ramet: {type: [object, "null"], properties: {allow_shared: *allow_shared, strict: *strict}}
                startCmd: {type: [string, "null"]}
                readyCmd: {type: [string, "null"]}
                steps:
                  type: [array, "null"]
                  maxItems: 500
                  items:
                    type: object
                    required: [type, args]
                    properties:
                      type: {enum: [COPY, RUN, ENV, WORKDIR, USER]}
                      args: *texts
                      filesHash: {type: [string, "null"]}
                      force: {type: [boolean, "null"], description: From this step on}
      responses: {"202": {description: Started}, default: *error}
  /templates/{name}/builds/{build}/status:
    parameters: *build
    get:
      tags: [templates]
      summary: A build's state and log
      parameters:
        - {name: logsOffset, in: query, schema: {type: integer, minimum: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 1000, default: 1000}}
      responses:
        "200":
          description: The build
          content:
            application/json:
              schema:
                type: object
                required: [templateID, buildID, status, logEntries]
                properties:
                  status: {enum: [waiting, building, ready, error]}
                  logEntries: *log_entries
                  reason: {type: object, required: [message, step]}
        default: *error
  /templates/{name}/builds/{build}/logs:
    parameters: *build
    get: {tags: [templates], summary: A build's log, parameters: *log_query, responses: *log}
  /v2/templates:
    get: &template_list
      tags: [templates]
      summary: List the templates that have a finished build, by name
      parameters: [*page_limit, *page_token]
      responses:
        "200":
          description: Templates
          headers: *paged
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Template"}}}}
        default: *error
  /templates:
    get: *template_list
  /v2/templates/{name}:
    parameters: *name
    get: *template_info
  /templates/{name}/builds:
    parameters: *name
    get:
      tags: [templates]
      summary: List a template's builds, the newest first
      parameters:
        - {name: statuses, in: query, description: Separated by commas, schema: {type: string}}
        - {name: tags, in: query, description: Separated by commas, schema: {type: string}}
        - *page_limit
        - *page_token
      responses:
        "200":
          description: Builds
          headers: *paged
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Build"}}}}
        default: *error
  /templates/aliases/{name}:
    parameters: *name
    get:
      tags: [templates]
      summary: Whether a template, a snapshot or an image has this name
      responses:
        "200": {description: The name exists, content: {application/json: {schema: {type: object, required: [templateID]}}}}
        default: *error
  /templates/{name}/tags:
    parameters: *name
    get:
      tags: [templates]
      summary: List a template's tags
      responses:
        "200":
          description: The template's tags
          content: {application/json: {schema: {type: array, items: {type: object, required: [tag, buildID, createdAt]}}}}
        default: *error
  /templates/tags:
    post:
      tags: [templates]
      summary: Give more tags to a build
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [target, tags], properties: {target: {type: string, description: NAME or NAME:TAG}, tags: *texts}}
      responses:
        "201": {description: The build, content: {application/json: {schema: {type: object, required: [buildID, tags]}}}}
        default: *error
    delete:
      tags: [templates]
      summary: Remove tags
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [name, tags], properties: {name: {type: string}, tags: *texts}}
      responses: *nothing

  /health:
    get:
      tags: [host]
      summary: Whether the daemon answers; with e2b-sandbox-id, whether that sandbox runs (else 502). 503 on a node without its lease.
      security: []
      parameters: [{name: e2b-sandbox-id, in: header, schema: {type: string}}]
      responses: *nothing
  /envs:
    parameters: &inside [$ref: "#/components/parameters/SandboxId"]
    get:
      tags: [commands]
      summary: The variables that each command gets
      security: &token [{accessToken: []}]
      responses:
        "200":
          description: By name
          content: {application/json: {schema: {$ref: "#/components/schemas/Map"}}}
        default: *error
  /process.Process/Start:
    parameters: *inside
    post:
      tags: [commands]
      summary: Start a command, and stream its events
      security: *token
      parameters:
        - {name: connect-timeout-ms, in: header, description: The command is killed after this time, schema: {type: integer, minimum: 0}}
        - &keepalive {name: keepalive-ping-interval, in: header, description: Seconds of silence before a keepalive, schema: {type: integer, default: 50}}
      requestBody:
        required: true
        content: {application/connect+json: {schema: {$ref: "#/components/schemas/Start"}}}
      responses: &events
        "200":
          description: Envelopes of events. The last is {} or {error}.
          content: {application/connect+json: {schema: {$ref: "#/components/schemas/ProcessEvent"}}}
        default: *error
  /process.Process/Connect:
    parameters: *inside
    post:
      tags: [commands]
      summary: Stream the events of a command that runs, or has lately ended
      security: *token
      parameters: [*keepalive]
      requestBody:
        required: true
        content:
          application/connect+json:
            schema:
              type: object
              required: [process]
              properties:
                process: &selector {$ref: "#/components/schemas/Selector"}
                ramet:
                  type: object
                  properties:
                    offsets:
                      type: object
                      description: The first bytes wanted. A stream that is left out starts at 0.
                      properties: {stdout: {type: integer, minimum: 0}, stderr: {type: integer, minimum: 0}}
                    replay: {type: boolean, description: The same as offsets of 0}
                    follow: {type: boolean, default: true, description: False ends the stream after the output so far}
                    hold: {type: boolean, description: The command waits for this reader. Defaults to true only if `ramet` is absent.}
                    until_exit: &until {type: boolean, description: Does not wait for descendants to close the pipes}
      responses: *events
  /process.Process/List:
    parameters: *inside
    post:
      tags: [commands]
      summary: List running commands
      security: *token
      requestBody: &optional
        content: {application/json: {schema: {type: object}}}
      responses:
        "200":
          description: Newest first
          content:
            application/json:
              schema:
                type: object
                required: [processes]
                properties:
                  processes:
                    type: array
                    items:
                      type: object
                      required: [pid, config]
                      properties: {pid: {type: integer}, tag: {type: string}, config: {$ref: "#/components/schemas/Process"}}
        default: *error
  /process.Process/SendInput:
    parameters: *inside
    post:
      tags: [commands]
      summary: Write to a command's standard input or terminal
      security: *token
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [process, input]
              properties: {process: *selector, input: &input {$ref: "#/components/schemas/Input"}}
      responses: &done
        "200": {description: Done, content: {application/json: {schema: {type: object}}}}
        default: *error
  /process.Process/StreamInput:
    parameters: *inside
    post:
      tags: [commands]
      summary: Write to a command's input, from a stream of envelopes that begins with `start`
      security: *token
      requestBody:
        required: true
        content:
          application/connect+json:
            schema:
              type: object
              properties:
                start: {type: object, properties: {process: *selector}}
                data: {type: object, properties: {input: *input}}
                keepalive: {type: object}
      responses:
        "200": {description: "An envelope of {}, and then the closing envelope", content: {application/connect+json: {}}}
        default: *error
  /process.Process/CloseStdin:
    parameters: *inside
    post:
      tags: [commands]
      summary: End a command's standard input
      security: *token
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [process], properties: {process: *selector}}}}
      responses: *done
  /process.Process/SendSignal:
    parameters: *inside
    post:
      tags: [commands]
      summary: Signal a command
      security: *token
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [process, signal]
              properties:
                process: *selector
                signal: {oneOf: [{enum: [SIGNAL_SIGKILL, SIGNAL_SIGTERM]}, {type: integer, minimum: 1, maximum: 64}]}
                ramet:
                  type: [object, "null"]
                  properties: {tree: {type: [boolean, "null"], description: Also signals the command's descendants}}
      responses: *done
  /process.Process/Update:
    parameters: *inside
    post:
      tags: [commands]
      summary: Resize a command's terminal
      security: *token
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [process, pty]
              properties: {process: *selector, pty: {$ref: "#/components/schemas/Terminal"}}
      responses: *done

  /files:
    parameters:
      - {name: e2b-sandbox-id, in: header, description: Not needed with a signature, schema: {type: string}}
      - {name: path, in: query, description: A relative path starts in the user's home, schema: {type: string}}
      - &username {name: username, in: query, schema: {type: string}}
      - {name: signature_expiration, in: query, description: Unix seconds, schema: {type: integer}}
    get:
      tags: [files]
      summary: Download a file, or one Range of it
      security: &signed [{accessToken: []}, {signature: []}]
      responses:
        "200": &bytes {description: Its bytes, content: {application/octet-stream: {}}}
        "206": *bytes
        "416": {description: The range lies past the end}
        default: *error
    post:
      tags: [files]
      summary: Upload files, making their folders
      description: Each header X-Metadata-KEY is kept as the extended attribute user.e2b.KEY, in place of the old ones.
      security: *signed
      parameters: [{name: Content-Encoding, in: header, schema: {type: string, enum: [gzip, identity]}}]
      requestBody:
        content:
          application/octet-stream: {schema: {type: string, format: binary}}
          multipart/form-data:
            schema:
              type: object
              properties:
                file: {type: string, format: binary, description: "Without `path`, any number, each with its path as filename"}
      responses:
        "200":
          description: What was written
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [name, path, type]
                  properties: {name: {type: string}, path: {type: string}, type: {const: file}, metadata: {$ref: "#/components/schemas/Map"}}
        default: *error
  /filesystem.Filesystem/Stat:
    parameters: *inside
    post:
      tags: [files]
      summary: Describe an entry
      security: *token
      requestBody: &path
        content: {application/json: {schema: {type: object, properties: {path: {type: [string, "null"]}}}}}
      responses: &entry
        "200":
          description: The entry
          content:
            application/json:
              schema: {type: object, required: [entry], properties: {entry: {$ref: "#/components/schemas/Entry"}}}
        default: *error
  /filesystem.Filesystem/ListDir:
    parameters: *inside
    post:
      tags: [files]
      summary: List a folder, depth first and by name
      security: *token
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                path: {type: [string, "null"]}
                depth: {type: [integer, "null"], minimum: 0, default: 1}
                ramet:
                  type: [object, "null"]
                  properties: {more_paths: {$ref: "#/components/schemas/Texts", description: Listed after `path`}}
      responses:
        "200":
          description: The entries
          content:
            application/json:
              schema:
                type: object
                required: [entries]
                properties: {entries: {type: array, items: {$ref: "#/components/schemas/Entry"}}}
        default: *error
  /filesystem.Filesystem/MakeDir:
    parameters: *inside
    post: {tags: [files], summary: Make a folder and those above it, security: *token, requestBody: *path, responses: *entry}
  /filesystem.Filesystem/Move:
    parameters: *inside
    post:
      tags: [files]
      summary: Rename an entry, making the destination's folders
      security: *token
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [source, destination]
              properties: {source: {type: string}, destination: {type: string}}
      responses: *entry
  /filesystem.Filesystem/Remove:
    parameters: *inside
    post: {tags: [files], summary: Remove a file or a tree; a missing one is no error, security: *token, requestBody: *path, responses: *done}
  /filesystem.Filesystem/WatchDir:
    parameters: *inside
    post:
      tags: [files]
      summary: Stream the changes in a folder
      security: *token
      parameters: [*keepalive]
      requestBody:
        required: true
        content: {application/connect+json: {schema: {$ref: "#/components/schemas/Watch"}}}
      responses:
        "200":
          description: Envelopes, of which the first is `start`
          content:
            application/connect+json:
              schema:
                type: object
                properties: {start: {type: object}, keepalive: {type: object}, filesystem: {$ref: "#/components/schemas/Change"}}
        default: *error
  /filesystem.Filesystem/CreateWatcher:
    parameters: *inside
    post:
      tags: [files]
      summary: Begin to collect the changes in a folder
      security: *token
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/Watch"}}}
      responses:
        "200": &watcher
          description: The watcher
          content: {application/json: {schema: {type: object, required: [watcherId], properties: {watcherId: {type: string}}}}}
        default: *error
  /filesystem.Filesystem/GetWatcherEvents:
    parameters: *inside
    post:
      tags: [files]
      summary: Take the changes since the last call
      security: *token
      requestBody: *watcher
      responses:
        "200":
          description: Oldest first
          content:
            application/json:
              schema:
                type: object
                required: [events]
                properties: {events: {type: array, items: {$ref: "#/components/schemas/Change"}}}
        default: *error
  /filesystem.Filesystem/RemoveWatcher:
    parameters: *inside
    post: {tags: [files], summary: End a watcher, security: *token, requestBody: *watcher, responses: *done}
  /ramet/v1/archive:
    parameters:
      - $ref: "#/components/parameters/SandboxId"
      - {name: path, in: query, required: true, description: A relative path starts in the image's directory, schema: {type: string}}
      - *username
    get:
      tags: [files]
      summary: Copy a file or a tree out
      security: *token
      parameters: [{name: follow, in: query, description: Follows `path` if it is a link, schema: {type: boolean}}]
      responses: *archive
    put:
      tags: [files]
      summary: Copy in a tar stream with one root, which comes first
      security: *token
      parameters:
        - {name: source, in: query, description: The name to use inside a folder, schema: {type: string}}
        - {name: parents, in: query, description: Makes missing folders, schema: {type: boolean}}
      requestBody: *tar
      responses: *nothing

  /metrics:
    get:
      x-administrator: true
      tags: [host]
      summary: The daemon's metrics
      responses:
        "200": {description: In Prometheus's text format, content: {text/plain: {}}}
        default: *error
  /ramet/v1/events:
    get:
      tags: [host]
      summary: What happens to sandboxes and snapshots
      parameters:
        - {name: since, in: query, description: Begins after this number. The default is the latest., schema: {type: integer, minimum: 0}}
        - {name: follow, in: query, schema: {type: boolean, default: true}}
      responses:
        "200": {description: A line of JSON for each, content: {application/x-ndjson: {}}}
        default: *error
  /ramet/v1/pool:
    get:
      x-administrator: true
      tags: [host]
      summary: List the pool
      responses: &array
        "200":
          description: As the CLI's --json prints it; see cli.md
          content: {application/json: {schema: {type: array, items: {type: object}}}}
        default: *error
    put:
      x-administrator: true
      tags: [host]
      summary: Set how many VMs the pool keeps for an image or snapshot
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/NewSandbox"
              properties: {count: {type: [integer, "null"], minimum: 0}}
      responses: *array
  /ramet/v1/pool/spares:
    get:
      x-administrator: true
      tags: [host]
      summary: Count the spare VMMs
      responses: &spares
        "200":
          description: How many are ready, how many the daemon aims at, and their private memory
          content:
            application/json:
              schema:
                type: object
                required: [ready, target, host_memory_bytes]
                properties: {ready: {type: integer}, target: {type: integer}, host_memory_bytes: {type: integer}}
        default: *error
    delete: {x-administrator: true, tags: [host], summary: End the spare VMMs until sandboxes start again, responses: *spares}
  /volumes:
    post:
      tags: [volumes]
      summary: Create an empty volume
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: {type: string}
                ramet:
                  type: [object, "null"]
                  properties: {size_bytes: {type: [integer, "null"], minimum: 0, description: The most that it may hold}}
      responses:
        "201": &volume
          description: The volume, with its token
          content: {application/json: {schema: {$ref: "#/components/schemas/Volume"}}}
        default: *error
    get:
      tags: [volumes]
      summary: List the volumes
      responses:
        "200":
          description: Volumes, without their tokens
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Volume"}}}}
        default: *error
  /volumes/{name}:
    parameters: *name
    get: {tags: [volumes], summary: Describe a volume, responses: {"200": *volume, default: *error}}
    delete: {tags: [volumes], summary: "Remove a volume; 409 while a sandbox has it", responses: *nothing}
  /volumecontent/{name}/path:
    parameters: &volume_path
      - {name: name, in: path, required: true, schema: {type: string, minLength: 1}}
      - {name: path, in: query, schema: {type: string, default: /}}
    get:
      tags: [volumes]
      summary: Describe a file or a folder
      security: &volume_token [{volumeToken: []}]
      responses:
        "200": &volume_entry
          description: The entry
          content: {application/json: {schema: {$ref: "#/components/schemas/VolumeEntry"}}}
        default: *error
    patch:
      tags: [volumes]
      summary: Change its owner or mode. Each change here is 409 while a sandbox writes to the volume.
      security: *volume_token
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                uid: &owner {type: [integer, "null"], minimum: 0, maximum: 4294967294}
                gid: *owner
                mode: &mode {type: [integer, "null"], minimum: 0, maximum: 4095}
      responses: {"200": *volume_entry, default: *error}
    delete: {tags: [volumes], summary: Remove it with all that it holds, security: *volume_token, responses: *nothing}
  /volumecontent/{name}/dir:
    parameters: *volume_path
    get:
      tags: [volumes]
      summary: List a folder
      security: *volume_token
      parameters: [{name: depth, in: query, schema: {type: integer, minimum: 1, maximum: 2147483647, default: 1}}]
      responses:
        "200":
          description: Up to 250,000 entries, of which each 256 bytes of path count as one more
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/VolumeEntry"}}}}
        default: *error
    post:
      tags: [volumes]
      summary: Make a folder
      security: *volume_token
      parameters: &new_entry
        - {name: uid, in: query, schema: *owner}
        - {name: gid, in: query, schema: *owner}
        - {name: mode, in: query, schema: *mode}
        - {name: force, in: query, description: "Makes missing parents, and replaces a file", schema: {type: boolean}}
      responses: {"201": *volume_entry, default: *error}
  /volumecontent/{name}/file:
    parameters: *volume_path
    get:
      tags: [volumes]
      summary: Read a file
      security: *volume_token
      responses: &raw
        "200": {description: The bytes, content: {application/octet-stream: {}}}
        default: *error
    put:
      tags: [volumes]
      summary: Write a file
      security: *volume_token
      parameters: *new_entry
      requestBody:
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses: {"201": *volume_entry, default: *error}
  /ramet/v1/volumes/{name}:
    parameters: *name
    put:
      tags: [volumes]
      summary: Create a volume from a tar archive
      parameters: [{name: size_bytes, in: query, schema: {type: integer, minimum: 0}}]
      requestBody: *tar
      responses: {"201": *volume, default: *error}
  /ramet/v1/sandboxes/{id}/volumes/{name}/commit:
    parameters:
      - $ref: "#/components/parameters/Id"
      - {name: name, in: path, required: true, schema: {type: string, minLength: 1}}
    post: {tags: [volumes], summary: Make a sandbox's view the volume's content, responses: {"200": *volume, default: *error}}
  /ramet/v1/folders/{key}:
    parameters: [{name: key, in: path, required: true, schema: {type: string, minLength: 1}}]
    get:
      tags: [volumes]
      summary: List the daemon's copy of a host folder. This and the next are for the CLI; src/proto/folder.h has their formats.
      responses: *raw
    put:
      tags: [volumes]
      summary: Apply changes to that copy
      parameters: [{name: base, in: query, description: The version that was listed, schema: {type: string}}]
      requestBody: *tar
      responses: *object
  /ramet/v1/images:
    get: {tags: [host], summary: List images, responses: *array}
    post:
      tags: [host]
      summary: Import an image from a registry or, over a Unix socket, from a path on the daemon's host
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                reference: {type: [string, "null"]}
                path: {type: [string, "null"], description: Absolute}
                choice: {type: [string, "null"], description: Which of the images at that path}
                name: {type: [string, "null"]}
                replace: {type: [boolean, "null"]}
                if_missing: {type: [boolean, "null"], description: Asks no registry if the reference was imported before}
                login: *login
                authorities: {type: [string, "null"], description: "The certificates to trust, as PEM"}
      responses: &job
        "200":
          description: A line of JSON for each {progress}, and then one {result} or {error}
          content: {application/x-ndjson: {}}
        default: *error
    put:
      tags: [host]
      summary: Import the archive in the body
      parameters: [{name: name, in: query, schema: {type: string}}, {name: choice, in: query, schema: {type: string}}, *replace]
      requestBody: *tar
      responses: *job
  /ramet/v1/builds:
    put:
      tags: [host]
      summary: Build an image from a Dockerfile
      description: >-
        The body is one line of JSON, and then the context as a tar archive whose first entry is the
        folder ".". The line has name and dockerfile, and may have target, arguments, secrets (in
        base64), logins (by reference), replace, no_cache, cpus, memory_bytes and disk_bytes. The
        result is the image, or {login_needed: {reference, message, error_code}} to ask for the same request
        with one more login.
      requestBody: *tar
      responses: *job
  /ramet/v1/images/{name}:
    parameters: *name
    delete: {tags: [host], summary: Remove an image that is not in use, responses: *nothing}
  /ramet/v1/images/{name}/export:
    parameters: *name
    get:
      tags: [host]
      summary: Export an image for `docker load`
      parameters: *tag
      responses: *archive
  /ramet/v1/kernels:
    get: {tags: [host], summary: List kernels, responses: *array}
    post:
      x-administrator: true
      tags: [host]
      summary: Admit a kernel from the daemon's host. Unix sockets only.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [path]
              properties:
                path: {type: string}
                modules: {type: [string, "null"]}
                name: {type: [string, "null"]}
                default: {type: [boolean, "null"]}
                replace: {type: [boolean, "null"]}
      responses: *job
  /ramet/v1/kernels/{name}:
    parameters: *name
    delete: {x-administrator: true, tags: [host], summary: Remove a kernel that is not in use, responses: *nothing}
  /ramet/v1/setup:
    post:
      tags: [host]
      summary: Install the default kernel and the base image
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                refresh: {type: [boolean, "null"]}
                code_interpreter: {type: [boolean, "null"], description: Also builds code-interpreter-v1}
                docker: {type: [boolean, "null"], description: Also builds the template docker}
      responses: *job
  /ramet/v1/audit:
    post:
      x-administrator: true
      tags: [host]
      summary: Compare resealed children with unsealed controls
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                count: {type: [integer, "null"], minimum: 2, maximum: 100, default: 8}
                from: {type: [string, "null"]}
                kernel: {type: [string, "null"]}
                vmm: &vmm {enum: [auto, qemu, firecracker, null]}
                accel: &accel {enum: [auto, kvm, tcg, null]}
      responses: *job
  /ramet/v1/keys:
    post:
      x-administrator: true
      tags: [keys]
      summary: Make a key. The answer has its secret in `key`, which no other answer has.
      requestBody:
        content:
          application/json:
            schema:
              allOf: [$ref: "#/components/schemas/Rights"]
              required: [name]
              properties: {name: {type: string, minLength: 1, maxLength: 32}}
      responses:
        "201": &key {description: The key's name and rights, content: {application/json: {schema: {$ref: "#/components/schemas/Rights"}}}}
        default: *error
    get: {tags: [keys], summary: "List the keys, with what each has `used`. A key other than the administrator's sees only itself.", responses: *array}
  /ramet/v1/keys/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string, minLength: 1}}]
    patch:
      x-administrator: true
      tags: [keys]
      summary: Replace the rights that the body has
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Rights"}}}}
      responses: {"200": *key, default: *error}
    delete: {x-administrator: true, tags: [keys], summary: "Revoke a key, cut its streams and pause its sandboxes", responses: *nothing}
  /ramet/v1/nodes:
    get: {x-administrator: true, tags: [host], summary: "The cluster's nodes. This and the next two are 501 without a cluster.", responses: *array}
  /ramet/v1/nodes/{name}/drain:
    parameters: [{name: name, in: path, required: true, schema: {type: string, minLength: 1}}]
    post: {x-administrator: true, tags: [host], summary: "Move all sandboxes off a node, and keep new ones away", requestBody: *optional, responses: *job}
    delete: {x-administrator: true, tags: [host], summary: Let the node take sandboxes again, responses: *nothing}
  /ramet/v1/drain:
    post: {x-administrator: true, tags: [host], summary: Drain the node that gets this request, requestBody: *optional, responses: *job}
    delete: {x-administrator: true, tags: [host], summary: Let the node take sandboxes again, responses: *nothing}
  /ramet/v1/rekey:
    post:
      x-administrator: true
      tags: [host]
      summary: "Change the cluster key to the one on the first line of this node's key file"
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                wait: {type: [boolean, "null"], description: "Keep the key, and wait until all data is encrypted under it"}
                api_key: {type: [boolean, "null"], description: Also replace the API key that a home without one gets}
      responses: *job
  /ramet/v1/df:
    get: {x-administrator: true, tags: [host], summary: The disk in use, responses: *object}
  /ramet/v1/gc:
    post:
      x-administrator: true
      tags: [host]
      summary: Free what nothing refers to
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                dry_run: {type: [boolean, "null"]}
                cache: {type: [boolean, "null"], description: "Also downloads, uploads and the steps of builds"}
      responses: *object
  /ramet/v1/doctor:
    get:
      x-administrator: true
      tags: [host]
      summary: Check the host
      parameters: [{name: vmm, in: query, schema: {type: string}}, {name: accel, in: query, schema: {type: string}}]
      responses: *object
  /ramet/v1/version:
    get: {tags: [host], summary: "The daemon's `version` and `pid`", responses: *object}
  /ramet/v1/ui/links:
    post:
      tags: [keys]
      summary: Make a one-time link to the web console, with this key's rights. On a Unix socket, it opens the port of `ramet env`.
      responses:
        "201":
          description: The link
          content:
            application/json:
              schema:
                type: object
                required: [url, path, key, expires_at]
                properties:
                  url: {type: [string, "null"], description: Null means the listener that was asked}
                  path: {type: string, description: Its fragment is the secret}
                  key: &key_name {type: [string, "null"], description: Null for the administrator}
                  expires_at: {type: string, format: date-time}
        default: *error
  /ramet/v1/ui/session:
    post:
      tags: [keys]
      summary: Sign in, with the secret of a link in place of the key
      responses:
        "201":
          description: The session
          content:
            application/json:
              schema:
                type: object
                required: [token, key, expires_at]
                properties:
                  token: {type: string, description: "Stands for the key, in requests with the same Host"}
                  key: *key_name
                  expires_at: {type: string, format: date-time}
        default: *error
    delete: {tags: [keys], summary: "Sign out, with the session's token in place of the key", responses: *nothing}
  /ramet/v1/loopback:
    put:
      x-administrator: true
      tags: [host]
      summary: "Open the port of `ramet env`, and get its `url` and `api_key`. Unix sockets only."
      requestBody: *optional
      responses: *object
    delete: {x-administrator: true, tags: [host], summary: Close that port. Unix sockets only., responses: *nothing}
  /ramet/v1/shutdown:
    post:
      x-administrator: true
      tags: [host]
      summary: "Stop the daemon. The reply counts what is `running`, `paused` and `killed`, and `kept` lists the sandboxes whose volumes could not be committed."
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {kill: {type: [boolean, "null"]}, pause: {type: [boolean, "null"]}}}
      responses: *object

components:
  securitySchemes:
    apiKey: {type: apiKey, in: header, name: x-api-key}
    bearer: {type: http, scheme: bearer, description: The API key}
    accessToken:
      type: apiKey
      in: header
      name: x-access-token
      description: The sandbox's envdAccessToken. On a Connect call, Basic authorization names the user.
    volumeToken: {type: http, scheme: bearer, description: The volume's token}
    ticket: {type: apiKey, in: query, name: ticket, description: Part of the URL for one upload}
    signature: {type: apiKey, in: query, name: signature, description: As E2B's SDKs make it}

  parameters:
    Id: {name: id, in: path, required: true, description: "An id, a name, or a prefix of an id", schema: {type: string, minLength: 1}}
    SandboxId: {name: e2b-sandbox-id, in: header, required: true, description: The whole id, schema: {type: string}}
    IdempotencyKey: {name: Idempotency-Key, in: header, schema: {type: string, minLength: 1, maxLength: 255}}
    NextToken: {name: nextToken, in: query, schema: {type: string}}
    Metadata: {name: metadata, in: query, description: "KEY=VALUE&..., each part percent-encoded twice", schema: {type: string}}
    State:
      name: state
      in: query
      description: With commas between, any of running, paused, resealing, failed and any
      schema: {type: string, default: "running,paused"}

  responses:
    Sandbox:
      description: The sandbox, with its tokens
      content: {application/json: {schema: {$ref: "#/components/schemas/Sandbox"}}}
    Error:
      description: A failure
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}

  schemas:
    Map: {type: [object, "null"], additionalProperties: {type: string}}
    Texts: {type: [array, "null"], items: {type: string}}
    Timeout: {type: [integer, "null"], minimum: 0, maximum: 315360000, description: Seconds from now}
    TtlMs: {type: [integer, "null"], minimum: 0, description: In place of `timeout`. 0 means no limit.}
    Retention:
      type: [integer, "null"]
      minimum: 1
      maximum: 3155760000
      description: Seconds after a pause at which the sandbox is removed. Null means never.
    Rights:
      type: object
      description: What a key may do; see keys.md. A request with a null or an unknown member is refused.
      properties:
        max_sandboxes: &quota {type: integer, minimum: 0, default: 0, description: 0 is no limit}
        max_memory_bytes: *quota
        max_storage_bytes: *quota
        max_ttl_ms: *quota
        network:
          type: object
          description: The ceiling. The default is the mode `public`.
          required: [mode]
          properties:
            mode: {enum: [public, none]}
            allow: {$ref: "#/components/schemas/Texts"}
            deny: {$ref: "#/components/schemas/Texts"}
        brokers: &names {type: array, maxItems: 256, items: {type: string}}
        credentials: *names
        registries: {type: array, maxItems: 256, items: {type: string}, default: [docker.io]}
        shares: *names
    Error:
      type: object
      required: [code, message]
      properties:
        code: {type: [integer, string], description: "The HTTP status, or on a Connect call Connect's name for it"}
        message: {type: string}
        error_code: {type: string}
        reason: {type: string, description: "On a 502, the message without the words that E2B's clients look for"}
    NewSandbox:
      type: object
      properties:
        templateID: {type: [string, "null"], default: base, description: An image or a snapshot}
        timeout: {$ref: "#/components/schemas/Timeout", description: Default 300}
        cpuCount: &cpus {type: [integer, "null"], minimum: 1, maximum: 64}
        memoryMB: {type: [integer, "null"], minimum: 1}
        metadata: {$ref: "#/components/schemas/Map"}
        envVars: {$ref: "#/components/schemas/Map"}
        autoPause: {type: [boolean, "null"], description: Pauses the sandbox at its timeout}
        autoPauseMemory: {type: [boolean, "null"], default: true}
        autoResume:
          type: [object, boolean, "null"]
          properties: {enabled: {type: [boolean, "null"]}}
        pausedRetentionSeconds: {$ref: "#/components/schemas/Retention"}
        volumeMounts:
          type: [array, "null"]
          maxItems: 32
          items:
            type: object
            required: [name, path]
            properties: {name: {type: string}, path: {type: string}, readOnly: {type: [boolean, "null"]}}
        allow_internet_access: {type: [boolean, "null"], default: true, description: True does not lift a snapshot's restrictions}
        network:
          type: [object, "null"]
          properties:
            allowOut: *allow
            denyOut: *deny
            rules: *headerRules
            allowPublicTraffic: {type: [boolean, "null"], default: true, description: False makes the sandbox's ports need the traffic token}
        ramet:
          type: [object, "null"]
          properties:
            name: {type: [string, "null"]}
            kernel: {type: [string, "null"]}
            cpus: *cpus
            memory_bytes: {type: [integer, "null"], minimum: 1}
            disk_bytes: {type: [integer, "null"], minimum: 1}
            disk_bytes_per_second:
              description: Limits reads and writes of the writable disk together. 0 is no limit, and null takes the host's default.
              anyOf: [{enum: [0, null]}, {type: integer, minimum: 65536, maximum: 1099511627776}]
            disk_iops:
              description: Limits that disk's operations a second in the same way
              anyOf: [{enum: [0, null]}, {type: integer, minimum: 10, maximum: 100000000}]
            network_bytes_per_second:
              description: Limits each direction of the network in the same way
              anyOf: [{enum: [0, null]}, {type: integer, minimum: 8192, maximum: 1099511627776}]
            vmm: *vmm
            accel: *accel
            node: {type: [string, "null"], description: "In a cluster, the node to run on"}
            manifest: {type: [string, "null"], description: Refuses to start unless templateID is the snapshot with this manifest}
            boot_disk: {type: [boolean, "null"], description: Boots from a snapshot's disk and ignores its memory}
            init: {type: [boolean, "null"], description: True boots systemd; null does as the snapshot did}
            entrypoint: {type: [boolean, "null"], description: Starts the image's Entrypoint and Cmd and waits for its Healthcheck}
            arguments: {$ref: "#/components/schemas/Texts", description: Replace the image's Cmd}
            runtime_hooks: {type: [boolean, "null"], default: true}
            credentials: {$ref: "#/components/schemas/Texts"}
            brokers: {$ref: "#/components/schemas/Texts"}
            inherited: *inherited
            inherit_network: {type: [boolean, "null"], default: true, description: False ignores the network policy of a snapshot}
            ttl_ms: {$ref: "#/components/schemas/TtlMs"}
            bound: *bound
            setup: {type: [boolean, "null"], default: true, description: False fails with not_set_up instead of running the setup}
    Sandbox:
      type: object
      required: [sandboxID, templateID, clientID, envdVersion, cpuCount, memoryMB, ramet]
      properties:
        sandboxID: {type: string}
        templateID: {type: string}
        alias: {type: string}
        clientID: {type: string}
        envdVersion: {type: string}
        cpuCount: {type: integer}
        memoryMB: {type: integer}
        envdAccessToken: {type: string}
        trafficAccessToken: {type: string}
        domain: {type: string, description: The sandbox's ports are at PORT-ID.DOMAIN}
        ramet: {type: object, description: What `ramet inspect` prints}
    Info:
      $ref: "#/components/schemas/Sandbox"
      required: [state, startedAt, endAt, diskSizeMB, metadata, lifecycle, pausedRetentionSeconds, expiresAt]
      properties:
        state: {enum: [running, paused, resealing, failed]}
        startedAt: {type: string, format: date-time}
        endAt: {type: string, format: date-time, description: In the year 9999 if the sandbox has no end or is paused}
        expiresAt: {type: [string, "null"], format: date-time, description: When a paused sandbox is removed}
        pausedRetentionSeconds: {$ref: "#/components/schemas/Retention"}
        pauseMode: {enum: [full, filesystem]}
        diskSizeMB: {type: integer}
        metadata: {$ref: "#/components/schemas/Map"}
        allowInternetAccess: {type: boolean}
        network: {type: object}
        lifecycle:
          type: object
          properties: {onTimeout: {enum: [kill, pause]}, autoResume: {type: boolean}}
    Metric:
      type: object
      required: [timestamp, timestampUnix, cpuCount, cpuUsedPct, memUsed, memTotal, memCache, diskUsed, diskTotal]
      properties:
        timestamp: {type: string, format: date-time}
        cpuUsedPct: {type: number, minimum: 0, maximum: 100}
      additionalProperties: {type: integer}
    EventType:
      type: string
      enum: [sandbox.lifecycle.created, sandbox.lifecycle.updated, sandbox.lifecycle.paused, sandbox.lifecycle.resumed, sandbox.lifecycle.checkpointed, sandbox.lifecycle.killed]
    LifecycleEvent:
      type: object
      required: [id, version, type, timestamp, eventData, sandboxId, sandboxExecutionId, sandboxTemplateId, sandboxBuildId, sandboxTeamId]
      properties:
        type: {$ref: "#/components/schemas/EventType"}
        timestamp: {type: string, format: date-time}
        eventData: {type: object}
    WebhookSettings:
      type: object
      properties:
        name: {type: string, minLength: 1, maxLength: 256}
        url: {type: string, maxLength: 2048, description: "http or https, with no user"}
        events: {type: array, minItems: 1, items: {$ref: "#/components/schemas/EventType"}}
        signatureSecret: {type: string, minLength: 1, maxLength: 1024}
        enabled: {type: boolean}
    Webhook:
      type: object
      required: [id, teamId, name, createdAt, enabled, url, events, ramet]
      properties:
        ramet: {type: object, required: [key, delivered, dropped, error]}
    Snapshot:
      type: object
      required: [snapshotID, names, ramet]
      properties:
        snapshotID: {type: string}
        names: {$ref: "#/components/schemas/Texts"}
        ramet: {type: object, description: What `ramet snapshot inspect` prints}
    Volume:
      type: object
      required: [volumeID, name, ramet]
      properties:
        volumeID: {type: string, description: Equals the name}
        name: {type: string}
        token: {type: string}
        ramet: {type: object, description: What `ramet volume inspect` prints}
    VolumeEntry:
      type: object
      required: [name, type, path, size, mode, uid, gid, atime, mtime, ctime]
      properties:
        type: {enum: [file, directory, symlink, unknown]}
        target: {type: string, description: Of a symbolic link}
    Template:
      type: object
      required: [templateID, names, buildID, buildStatus, buildCount, cpuCount, memoryMB, diskSizeMB, createdAt, updatedAt]
      properties:
        defaultBuild: {$ref: "#/components/schemas/Build"}
        builds: {type: array, items: {$ref: "#/components/schemas/Build"}}
        spawnCount: {const: 0, description: ramet does not count a template's sandboxes}
    Build:
      type: object
      required: [buildID, status, tags, cpuCount, memoryMB, createdAt, updatedAt]
      properties:
        status: {enum: [waiting, building, ready, error]}
        tags: {type: array, items: {type: string}, description: The tags whose newest build this is}
        cpuCount: &build_size {type: integer, description: "0 for a build that asked for the default, unless it has a tag"}
        memoryMB: *build_size
    Selector:
      type: object
      properties: {pid: {type: [integer, "null"], minimum: 1}, tag: {type: [string, "null"]}}
    Input:
      type: object
      properties: {stdin: &base64 {type: string, contentEncoding: base64}, pty: *base64}
    Terminal:
      type: object
      properties:
        size:
          type: [object, "null"]
          properties: {cols: &cells {type: [integer, "null"], minimum: 0, maximum: 65535}, rows: *cells}
    Process:
      type: object
      required: [cmd]
      properties:
        cmd: {type: string}
        args: {$ref: "#/components/schemas/Texts"}
        envs: {$ref: "#/components/schemas/Map"}
        cwd: {type: string}
    Start:
      type: object
      required: [process]
      properties:
        process: {$ref: "#/components/schemas/Process"}
        pty: {$ref: "#/components/schemas/Terminal"}
        tag: {type: string}
        stdin: {type: boolean, default: true}
        ramet:
          type: object
          properties:
            detach: {type: boolean, description: Ends the stream after `start`}
            kill_on_disconnect: {type: boolean}
            until_exit: *until
            hang_up_on_disconnect: {type: boolean, description: Closes the command's pipes or its terminal when the client goes}
            shell: {type: boolean, description: A login /bin/bash keeps PATH and falls back to /bin/sh as it does without `ramet`}
    ProcessEvent:
      type: object
      description: "`dropped`, `offset` and `ramet` come only if the request had `ramet`."
      properties:
        event:
          type: object
          properties:
            start: {type: object, properties: {pid: {type: integer}}}
            data:
              type: object
              properties:
                stdout: *base64
                stderr: *base64
                pty: *base64
                offset: {type: integer, description: The offset of the first byte. A terminal's output counts as stdout.}
            dropped: {type: object, properties: {stdout: {type: integer}, stderr: {type: integer}}}
            keepalive: {type: object, description: "If the request had `ramet`, then `ramet.waiting` says why a suspended or evicted sandbox waits"}
            end:
              type: object
              properties:
                exitCode: {type: integer, description: -1 after a signal}
                exited: {type: boolean}
                status: {type: string}
                error: {type: string}
                ramet:
                  type: object
                  properties: {signal: {type: integer}, timed_out: {type: boolean}, oom_killed: {type: boolean}}
        error: {$ref: "#/components/schemas/Error"}
    Entry:
      type: object
      required: [name, path, type, size, mode, permissions, owner, group, modifiedTime]
      properties:
        name: {type: string}
        path: {type: string}
        type: {enum: [FILE_TYPE_FILE, FILE_TYPE_DIRECTORY, FILE_TYPE_SYMLINK], description: "A link has its target's type and mode, if it has one"}
        size: {type: integer}
        mode: {type: integer}
        permissions: {type: string}
        owner: {type: string}
        group: {type: string}
        modifiedTime: {type: string, format: date-time}
        isSymlink: {type: boolean}
        symlinkTarget: {type: string}
        metadata: {$ref: "#/components/schemas/Map"}
        ramet:
          type: object
          description: Only if the request had `ramet`
          properties:
            mode: {type: integer, description: As from lstat}
            link: {type: string, description: As from readlink}
            stamp: {type: string, description: Changes whenever the entry does}
            utf8: {type: boolean, description: False if bytes of its path or link were replaced}
    Watch:
      type: object
      properties:
        path: {type: [string, "null"]}
        recursive: {type: [boolean, "null"]}
        includeEntry: {type: [boolean, "null"]}
        allowNetworkMounts: {type: [boolean, "null"]}
    Change:
      type: object
      required: [name, type]
      properties:
        name: {type: string, description: Relative to the watched folder}
        type: {enum: [EVENT_TYPE_CREATE, EVENT_TYPE_WRITE, EVENT_TYPE_REMOVE, EVENT_TYPE_RENAME, EVENT_TYPE_CHMOD]}
        entry: {$ref: "#/components/schemas/Entry"}
