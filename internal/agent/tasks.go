package agent

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// A task brings one thing into line with the cache. Those that talk to the kernel never
// talk to the API, so an API that hangs holds up no repair.
type task string

const (
	policyTask  task = "policy"
	flowsTask   task = "flows"
	networkTask task = "network"
	claimsTask  task = "claims"
	nodeTask    task = "node"
)

var allTasks = [...]task{policyTask, flowsTask, networkTask, claimsTask, nodeTask}

// vitalTasks are those without which a new pod has no network.
var vitalTasks = []task{policyTask, flowsTask, networkTask}

// stuckAfter is far longer than all the time limits within one run of a task.
const stuckAfter = 5 * time.Minute

const awaitingBlock = "NoAddressBlock"

// A setback is an error with a reason for the Node's condition.
type setback struct {
	reason string
	error
}

func (s setback) Unwrap() error { return s.error }

func because(reason string, err error) error {
	if _, has := errors.AsType[setback](err); has || err == nil {
		return err
	}
	return setback{reason, err}
}

// progress is how a task is doing.
type progress struct {
	err                        error
	failingSince, runningSince time.Time
	failures                   int
}

// tasks is safe for concurrent use. No task runs beside itself.
type tasks struct {
	queue    workqueue.TypedRateLimitingInterface[task]
	mutex    sync.Mutex
	progress map[task]progress
}

func newTasks() *tasks {
	backOff := workqueue.NewTypedItemExponentialFailureRateLimiter[task](100*time.Millisecond, 3*time.Second)
	return &tasks{queue: workqueue.NewTypedRateLimitingQueue(backOff), progress: map[task]progress{}}
}

func (ts *tasks) start(ctx context.Context, runs map[task]func(context.Context) error) {
	context.AfterFunc(ctx, ts.queue.ShutDown)
	for range runs {
		go func() {
			for t, stop := ts.queue.Get(); !stop; t, stop = ts.queue.Get() {
				ts.update(t, func(p *progress) { p.runningSince = time.Now() })
				ts.finish(t, runs[t](ctx))
				ts.queue.Done(t)
			}
		}()
	}
}

func (ts *tasks) finish(t task, err error) {
	ts.update(t, func(p *progress) {
		switch s, _ := errors.AsType[setback](err); {
		case s.reason == awaitingBlock: // every start has a moment of that; if it lasts, the condition says so
		case err == nil && p.err != nil:
			slog.Info("in order", "task", t)
		case err != nil && (p.err == nil || p.err.Error() != err.Error()):
			slog.Warn(oneLine(err), "task", t)
		}
		if p.err == nil {
			p.failingSince = time.Now()
		}
		if p.err, p.runningSince = err, (time.Time{}); err != nil {
			p.failures++
		}
	})
	if err != nil {
		ts.queue.AddRateLimited(t)
	} else {
		ts.queue.Forget(t)
	}
}

func (ts *tasks) update(t task, change func(*progress)) {
	ts.mutex.Lock()
	defer ts.mutex.Unlock()
	p := ts.progress[t]
	change(&p)
	ts.progress[t] = p
}

func (ts *tasks) of(t task) progress {
	ts.mutex.Lock()
	defer ts.mutex.Unlock()
	return ts.progress[t]
}

// nudge runs a task, unless it is waiting to be tried again.
func (ts *tasks) nudge(t task) {
	if ts.queue.NumRequeues(t) == 0 {
		ts.queue.Add(t)
	}
}

func (ts *tasks) stuck() bool {
	ts.mutex.Lock()
	defer ts.mutex.Unlock()
	for _, p := range ts.progress {
		if !p.runningSince.IsZero() && time.Since(p.runningSince) > stuckAfter {
			return true
		}
	}
	return false
}

// A pace keeps work that others' churn causes from taking all of a core.
type pace struct{ until time.Time }

// rest starts a pause so many times as long as the work since start took. It is short enough for repairs to stay timely.
func (p *pace) rest(start time.Time, times time.Duration) {
	const longest = 3 * time.Second
	p.until = time.Now().Add(min(longest, times*time.Since(start)))
}

func (p *pace) left() time.Duration { return time.Until(p.until) }
