openapi: 3.1.0
info:
  title: ebbtide
  version: "1"
  description: >-
    The JSON API of an ebbtide controller. Times are Unix seconds, and null where there is none.
    On loopback, reading needs no token. No route gives out a script or an environment.
  license: { name: Apache-2.0, identifier: Apache-2.0 }
servers:
  - url: /
security:
  - token: []
  - {}

paths:
  /health:
    get:
      operationId: getHealth
      summary: Whether a controller leads, and can write its state
      security: []
      responses:
        "200":
          description: It is well.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [status, role]
                properties:
                  status: { const: ok }
                  role: { enum: [leader, standby] }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/cluster:
    get:
      operationId: getCluster
      summary: Power, prices, the plan, nodes and queues
      responses:
        "200":
          description: At most a second old.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Cluster" }
        "401": { $ref: "#/components/responses/NoToken" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/jobs:
    get:
      operationId: listJobs
      summary: Jobs that have not ended, or with a state also those that just have
      parameters:
        - { name: name, in: query, description: The whole name., schema: { type: string } }
        - { name: user, in: query, description: A list with commas., schema: { type: string } }
        - { name: account, in: query, description: A list with commas., schema: { type: string } }
        - { name: partition, in: query, description: A list with commas., schema: { type: string } }
        - name: state
          in: query
          description: A list of states with commas, or else `ended` or `all`.
          schema: { type: string, examples: [all, "pending,running"] }
        - name: limit
          in: query
          description: More than 1,000 counts as that.
          schema: { type: integer, minimum: 1, maximum: 4294967295, default: 100 }
        - { name: from, in: query, description: The last page's `next`., schema: { type: integer, minimum: 0 } }
      responses:
        "200":
          description: One page, in the order of ids.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [jobs, next]
                properties:
                  jobs: { type: array, items: { $ref: "#/components/schemas/Job" } }
                  next: { type: [integer, "null"] }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/NoToken" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: submitJob
      summary: Submit a batch job as the token's user
      security: [token: []]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [script, work_dir]
              properties:
                script: { type: string, description: "It begins with `#!`, and may have `#SBATCH` lines." }
                work_dir: { type: string, pattern: "^/" }
                options: { type: array, items: { type: string }, description: As the words of `sbatch`. }
                arguments: { type: array, items: { type: string } }
                environment: { type: object, additionalProperties: { type: string } }
                request_id: { $ref: "#/components/schemas/RequestId" }
            example: { script: "#!/bin/sh\nhostname", work_dir: /tmp, options: ["-t", "5"] }
      responses:
        "200":
          description: It would be accepted, and `--test-only` was given.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Submitted" }
        "201":
          description: It is accepted.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Submitted" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/NoToken" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/NotJson" }
        "422": { $ref: "#/components/responses/Refused" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/jobs/{id}:
    parameters: [$ref: "#/components/parameters/JobId"]
    get:
      operationId: getJob
      summary: A job of any age, or all tasks of an array
      responses:
        "200":
          description: The tasks of a large array are streamed.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [jobs]
                properties:
                  jobs: { type: array, minItems: 1, items: { $ref: "#/components/schemas/Job" } }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/NoToken" }
        "404": { $ref: "#/components/responses/NotFound" }
        "503": { $ref: "#/components/responses/Unavailable" }
    delete:
      operationId: cancelJob
      summary: Cancel it
      security: [token: []]
      responses: &of-an-action
        "204": { description: It is done. }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "422": { $ref: "#/components/responses/Refused" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/jobs/{id}/hold:
    parameters: [$ref: "#/components/parameters/JobId"]
    post:
      operationId: holdJob
      summary: Keep it from starting, until its owner or an operator releases it
      security: [token: []]
      responses: *of-an-action

  /api/v1/jobs/{id}/release:
    parameters: [$ref: "#/components/parameters/JobId"]
    post:
      operationId: releaseJob
      summary: Lift its hold, or let it start without waiting for cheaper power
      security: [token: []]
      responses: *of-an-action

  /api/v1/events:
    get:
      operationId: listEvents
      summary: The last hundred of the grid's events, without their intervals and jobs
      responses:
        "200":
          description: In the order of ids.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [events]
                properties:
                  events: { type: array, items: { $ref: "#/components/schemas/Event" } }
        "401": { $ref: "#/components/responses/NoToken" }
        "503": { $ref: "#/components/responses/Unavailable" }
    post:
      operationId: announceEvent
      summary: Announce one, as an operator
      security: [token: []]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: It has either `limit_kw` or `cut`.
              additionalProperties: false
              required: [end]
              properties:
                start: { type: [integer, "null"], minimum: 0, maximum: 4294967295, description: By default now. }
                end: { type: integer, minimum: 0, maximum: 4294967295 }
                limit_kw: { type: [number, "null"] }
                cut: { type: [number, "null"], description: "A share of the baseline, like 0.25." }
                request_id: { $ref: "#/components/schemas/RequestId" }
      responses:
        "201":
          description: Its record.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Event" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/NoToken" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "415": { $ref: "#/components/responses/NotJson" }
        "422": { $ref: "#/components/responses/Refused" }
        "503": { $ref: "#/components/responses/Unavailable" }

  /api/v1/events/{id}:
    parameters:
      - { name: id, in: path, required: true, schema: { type: integer, minimum: 1 }, example: 1 }
    get:
      operationId: getEvent
      summary: Its record
      responses:
        "200":
          description: With its intervals and jobs.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Event" }
        "400": { $ref: "#/components/responses/Malformed" }
        "401": { $ref: "#/components/responses/NoToken" }
        "404": { $ref: "#/components/responses/NotFound" }
        "503": { $ref: "#/components/responses/Unavailable" }
    delete:
      operationId: cancelEvent
      summary: Call it off or end it, as an operator. Its record stays
      security: [token: []]
      responses: *of-an-action

components:
  securitySchemes:
    token: { type: http, scheme: bearer, description: From `ebbtide token --api`. }

  parameters:
    JobId:
      name: id
      in: path
      required: true
      description: Like `7`, or `7_2` for a task of an array.
      schema: { type: string, pattern: "^[0-9]+(_[0-9]+)?$" }
      example: "1"

  responses:
    Malformed:
      description: The request is malformed.
      content: &error
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [error]
            properties:
              error: { type: string }
    NoToken: { description: "The token is missing, unknown or expired.", content: *error }
    Forbidden: { description: "Its user may not do that, or it does not suit the job's state.", content: *error }
    NotFound: { description: There is none with that id., content: *error }
    TooLarge: { description: The body is over 8 MiB., content: *error }
    NotJson: { description: The body is not declared as JSON., content: *error }
    Refused: { description: "The body has the wrong fields, or the controller refuses it.", content: *error }
    Unavailable: { description: No controller has led for ten seconds., content: *error }

  schemas:
    Time: { type: integer }
    MaybeTime: { type: [integer, "null"] }
    MaybeNumber: { type: [number, "null"] }
    RequestId:
      type: [integer, "null"]
      minimum: 0
      description: A repeat with the same number soon after gets the same result.

    Submitted:
      type: object
      additionalProperties: false
      required: [id, warnings]
      properties:
        id: { type: [integer, "null"] }
        warnings: { type: array, items: { type: string } }

    Job:
      type: object
      additionalProperties: false
      required: [id, array, name, user, account, qos, partition, state, reason, submitted, planned_release, started,
        ended, limit_s, nodes, cpus, gpus, restarts, exit_code, energy_kwh, cost, peak_cost]
      properties:
        id: { type: integer }
        array:
          type: [object, "null"]
          additionalProperties: false
          required: [id, task]
          properties: { id: { type: integer }, task: { type: integer } }
        name: { type: string }
        user: { type: string }
        account: { type: string }
        qos: { type: string }
        partition: { type: string }
        state:
          enum: [PENDING, CONFIGURING, RUNNING, SUSPENDED, COMPLETING, COMPLETED, FAILED, CANCELLED, TIMEOUT, NODE_FAIL,
            PREEMPTED, OUT_OF_MEMORY, DEADLINE, REQUEUED]
        reason: { type: [string, "null"], description: "Why it waits, as `squeue` says it, or why it has ended." }
        submitted: { $ref: "#/components/schemas/Time" }
        planned_release: { $ref: "#/components/schemas/MaybeTime" }
        started: { $ref: "#/components/schemas/MaybeTime" }
        ended: { $ref: "#/components/schemas/MaybeTime" }
        limit_s: { type: [integer, "null"] }
        nodes: { type: array, items: { type: string } }
        cpus: { type: integer }
        gpus: { type: number }
        restarts: { type: integer }
        exit_code: { type: [integer, "null"], description: As a shell reports it. }
        energy_kwh: { $ref: "#/components/schemas/MaybeNumber" }
        cost: { $ref: "#/components/schemas/MaybeNumber" }
        peak_cost: { type: [number, "null"], description: The part of its cost that is for the site's peaks. }

    Amounts:
      type: object
      additionalProperties: false
      required: [cpus, gpus]
      properties: { cpus: { type: integer }, gpus: { type: number } }

    Cluster:
      type: object
      additionalProperties: false
      required: [name, currency, watts, measured_watts, totals, jobs, prices, plan, nodes, queues]
      properties:
        name: { type: string }
        currency: { type: string }
        watts: { type: number, description: By the cluster file. }
        measured_watts: { $ref: "#/components/schemas/MaybeNumber" }
        totals:
          type: object
          additionalProperties: false
          required: [since, energy_kwh, cost, unpriced_kwh, saved_by_sleep, saved_by_shifting]
          properties:
            since: { $ref: "#/components/schemas/Time" }
            energy_kwh: { type: number }
            cost: { type: [number, "null"], description: "It leaves out `unpriced_kwh`, and is null while no energy has had a price." }
            unpriced_kwh: { type: number }
            saved_by_sleep: { type: number }
            saved_by_shifting: { type: number }
        jobs:
          type: object
          additionalProperties: false
          required: [running, suspended, pending, held]
          properties:
            running: { type: integer }
            suspended: { type: integer }
            pending: { type: integer }
            held: { type: integer, description: "Those that are put off for cheaper power, and not among the pending." }
        prices:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [start, per_mwh]
            properties: { start: { $ref: "#/components/schemas/Time" }, per_mwh: { type: number } }
        plan:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [start, running_cpus, released_jobs, released_cpus]
            properties:
              start: { $ref: "#/components/schemas/Time" }
              running_cpus: { type: integer }
              released_jobs: { type: integer }
              released_cpus: { type: integer }
        nodes:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [name, state, reason, cpus, cpus_allocated, gpus, gpus_allocated]
            properties:
              name: { type: string }
              state: { enum: [busy, mixed, idle, booting, "off", draining, down] }
              reason: { type: string }
              cpus: { type: integer }
              cpus_allocated: { type: integer }
              gpus: { type: integer }
              gpus_allocated: { type: integer }
        queues:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [name, user, allocated, demand, fair_share]
            properties:
              name: { type: string }
              user: { type: [string, "null"] }
              allocated: { $ref: "#/components/schemas/Amounts" }
              demand: { $ref: "#/components/schemas/Amounts" }
              fair_share: { $ref: "#/components/schemas/Amounts" }

    Event:
      type: object
      additionalProperties: false
      required: [id, origin, state, announced, start, end, cut, baseline_kw, limit_kw, reached_after_s, peak_kw, mean_kw,
        met, why, source]
      properties:
        id: { type: integer }
        origin: { type: [string, "null"] }
        state: { type: string }
        announced: { $ref: "#/components/schemas/Time" }
        start: { $ref: "#/components/schemas/Time" }
        end: { $ref: "#/components/schemas/Time" }
        cut: { $ref: "#/components/schemas/MaybeNumber" }
        baseline_kw: { type: number }
        limit_kw: { type: number }
        reached_after_s: { $ref: "#/components/schemas/MaybeNumber" }
        peak_kw: { $ref: "#/components/schemas/MaybeNumber" }
        mean_kw: { $ref: "#/components/schemas/MaybeNumber" }
        met: { type: [boolean, "null"] }
        why: { type: [string, "null"], description: Why the limit was missed. }
        source: { enum: [meter, agents, stated, null] }
        intervals:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [start, seconds, mean_kw]
            properties:
              start: { $ref: "#/components/schemas/Time" }
              seconds: { type: number }
              mean_kw: { $ref: "#/components/schemas/MaybeNumber" }
        jobs:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [id, user, paused, slowdown]
            properties:
              id: { type: integer }
              user: { type: string }
              paused: { type: boolean }
              slowdown: { type: number }
