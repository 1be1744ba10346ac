package reconcile

import (
	"errors"
	"log/slog"
	"time"
)

const (
	// quietTimeout is how long an error that is normal for a short time may last before it is logged.
	quietTimeout = 15 * time.Second
	// excuseTimeout lets an outage be noticed elsewhere first, and lets a retry succeed once it is over.
	excuseTimeout = 3 * maxBackoff
)

// An outageLog logs one warning when a loop begins to fail, another if its reason changes, and a line when it recovers.
type outageLog struct {
	warned    bool
	reason    string
	excusedAt time.Time
}

func (o *outageLog) note(l *Loop, s Status) {
	override, _ := errors.AsType[Error](s.Err)
	failingFor := time.Since(s.FailingSince)
	switch {
	case s.Err == nil:
		if o.warned {
			slog.Info("recovered", "task", l.Name)
		}
		o.warned = false
	case l.Excused != nil && l.Excused():
		o.excusedAt = time.Now()
	case l.Excused != nil && min(failingFor, time.Since(o.excusedAt)) < excuseTimeout:
	case override.Quiet && failingFor < quietTimeout:
	case !o.warned || o.reason != s.Reason:
		slog.Warn(OneLine(s.Err), "task", l.Name)
		o.warned, o.reason = true, s.Reason
	}
}
