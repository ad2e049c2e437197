// The list of settings, one for each line: TENURE_SETTING(type, name, default value). Each becomes
// a field of RuntimeConfig and the environment variable TENURE_CONFIG_<NAME>. The types are in
// runtime_config.h, which includes this file.

#ifdef TENURE_SETTING

// Diagnostics.

// The lowest severity that drivers and workers log to standard error. A raylet's log file always
// has `info` and above.
TENURE_SETTING(LogLevelSetting, log_level, LogSeverity::kFatal)
// Enables DCHECKs in a release build.
TENURE_SETTING(BoolSetting, dchecks, false)
// How long work may be unable to make progress before the driver is warned.
TENURE_SETTING(DurationSetting, deadlock_warning_delay, 10s)

// Memory budgets of each driver and worker.

// Submitted tasks that have not finished. Above it, Remote waits.
TENURE_SETTING(SizeSetting, submission_budget, 512 << 20)
// How long Remote waits for a queue that is not draining before it raises that limit.
TENURE_SETTING(DurationSetting, submission_stall_timeout, 3s)
// Small values that are stored inline, outside the object store.
TENURE_SETTING(SizeSetting, inline_budget, 64 << 20)
// Finished tasks that are retained for lineage reconstruction.
TENURE_SETTING(SizeSetting, lineage_budget, 128 << 20)

// Retries.

// The bounds of the backoff after a retryable error.
TENURE_SETTING(DurationSetting, min_retry_backoff, 10ms)
TENURE_SETTING(DurationSetting, max_retry_backoff, 2s)
// How many consecutive retryable errors a lease request or an actor restart is repeated after.
TENURE_SETTING(CountSetting, max_retryable_errors, 20)
// The bounds of the backoff between consecutive failed starts of an actor.
TENURE_SETTING(DurationSetting, min_restart_backoff, 100ms)
TENURE_SETTING(DurationSetting, max_restart_backoff, 10s)

// Worker processes.

// From spawning a worker until it serves tasks.
TENURE_SETTING(DurationSetting, worker_start_timeout, 30s)
// For a worker's exit handlers and static destructors, before it is killed.
TENURE_SETTING(DurationSetting, worker_exit_timeout, 5s)
// For a worker whose lease holder has died, before it is killed.
TENURE_SETTING(DurationSetting, abandoned_worker_timeout, 3s)
// From a stop request until a task is killed: after its Timeout, and after its owner's death if it
// has obtained its stop token.
TENURE_SETTING(DurationSetting, stop_grace_period, 1s)
// How long a running task may continue after its job ends or its node stops. If it finishes, the
// worker runs its destructors and exit handlers.
TENURE_SETTING(DurationSetting, shutdown_grace_period, 50ms)
// How long the end of a job waits while no call of a released actor completes, and for a running
// task whose worker has finished earlier tasks.
TENURE_SETTING(DurationSetting, shutdown_stall_timeout, 1500ms)
// How long a surplus worker stays idle before it exits.
TENURE_SETTING(DurationSetting, idle_worker_timeout, 2s)
// For an actor's destructor, before its process is killed.
TENURE_SETTING(DurationSetting, actor_destructor_timeout, 30s)
// How long Kill waits for the actor's process to exit.
TENURE_SETTING(DurationSetting, actor_kill_timeout, 5s)
// How long a worker runs no task before it returns its free heap to the system.
TENURE_SETTING(DurationSetting, worker_idle_delay, 500ms)
// The fraction of the memory limit above which the raylet kills a worker. 1 disables that.
TENURE_SETTING(FractionSetting, memory_monitor_threshold, 0.95)
// The longest interval between samples of memory usage, while any worker is running or using CPU.
TENURE_SETTING(DurationSetting, memory_monitor_interval, 100ms)
// How often the limit on running tasks that follows such a kill doubles.
TENURE_SETTING(DurationSetting, memory_throttle_timeout, 5min)

// Scheduling.

// How long a request that no node can satisfy waits for a node to join.
TENURE_SETTING(DurationSetting, unschedulable_timeout, 30s)
// How long a request waits for the node that has its arguments.
TENURE_SETTING(DurationSetting, locality_wait, 100ms)
// How many blocked tasks of one job a node allows before it queues further ones, while they make
// progress. The default is twice the node's CPUs, and at least 8.
TENURE_SETTING(CountSetting, max_blocked_workers, 0)
// How long a GPU is withheld while its previous worker has not exited. That worker cannot exit
// while other processes borrow its objects, and one of those may be waiting for the GPU.
TENURE_SETTING(DurationSetting, gpu_release_timeout, 15s)
// How long an owner retains a leased worker that has no task.
TENURE_SETTING(DurationSetting, lease_idle_timeout, 200ms)
// How long a lease accepts new tasks once other requests wait for its resources.
TENURE_SETTING(DurationSetting, lease_time_slice, 100ms)
// The estimated run time of the tasks that may be queued at one worker.
TENURE_SETTING(DurationSetting, max_pipelined_work, 4ms)

// The object store.

// Free disk space that spilling does not use. A small file system has a smaller reserve.
TENURE_SETTING(SizeSetting, spill_disk_reserve, 1 << 30)
// The size of one spill write.
TENURE_SETTING(SizeSetting, spill_batch_size, 8 << 20)
// Spill writes that are queued or in progress.
TENURE_SETTING(SizeSetting, max_spill_in_flight, 64 << 20)
// How long an allocation waits in a full store while memory might still be released.
TENURE_SETTING(DurationSetting, store_full_timeout, 10s)
// The same if only the requester or idle workers use the memory, or if the disk is full.
TENURE_SETTING(DurationSetting, store_unreclaimable_timeout, 1s)
// How long an allocation waits for running actor calls to release memory.
TENURE_SETTING(DurationSetting, store_actor_call_timeout, 10min)
// Lets the store use up to twice its capacity for work that fits but would otherwise fail.
TENURE_SETTING(BoolSetting, store_overcommit, true)
// How long free store pages stay committed for reuse.
TENURE_SETTING(DurationSetting, store_decommit_delay, 5s)
// The delay before the first spill of a burst, during which evictions may make it unnecessary.
TENURE_SETTING(DurationSetting, spill_delay, 50ms)
// The delay after a failed spill write.
TENURE_SETTING(DurationSetting, spill_retry_delay, 200ms)

// The cluster.

// How long `tenure start` and Init wait for a raylet or a GCS that they start to become ready.
TENURE_SETTING(DurationSetting, service_start_timeout, 60s)
// How long a node runs while the GCS's host is unreachable.
TENURE_SETTING(DurationSetting, gcs_unreachable_timeout, 30s)
// How long a node runs while the GCS's host is reachable but the GCS is not running.
TENURE_SETTING(DurationSetting, gcs_restart_timeout, 30min)
// For a request to the GCS's name table.
TENURE_SETTING(DurationSetting, gcs_request_timeout, 60s)
// How long messages to another node may be unacknowledged before the GCS is asked to remove one of
// the two. It should exceed --death-timeout.
TENURE_SETTING(DurationSetting, peer_unreachable_timeout, 10s)
// For the TLS handshake between two raylets.
TENURE_SETTING(DurationSetting, peer_handshake_timeout, 5s)
// For opening an object transfer connection to another node.
TENURE_SETTING(DurationSetting, transfer_connect_timeout, 30s)
// How long a drain may move no object before it fails.
TENURE_SETTING(DurationSetting, drain_stall_timeout, 60s)
// Executables from other nodes that are cached after their jobs end.
TENURE_SETTING(SizeSetting, executable_cache_size, 256 << 20)

// Links between processes.

// A process is disconnected if one peer has more than this queued for it. Senders bound their own
// messages far below the default, so this is reached only by a process that has stopped reading.
TENURE_SETTING(SizeSetting, max_link_backlog, std::uint64_t{2} << 30)

#endif  // TENURE_SETTING
