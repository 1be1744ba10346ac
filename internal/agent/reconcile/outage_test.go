package reconcile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"testing"
	"time"
)

func TestAnOutageIsLoggedOnceWithItsRecovery(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	excusable := errors.New("the API is down")
	for name, c := range map[string]struct {
		failures int // the seventh run is at 6.1 s, and each later one 3 s on
		err      func(run int) error
		want     string
	}{
		"in changing words": {20, func(run int) error { return fmt.Errorf("attempt %d", run) }, "[WARN INFO]"},
		"with a new reason": {20, func(run int) error { return Error{Reason: fmt.Sprint(run > 9), Err: io.EOF} }, "[WARN WARN INFO]"},
		"briefly":           {4, func(int) error { return errors.New("no") }, "[]"},
		"quietly":           {8, func(int) error { return Error{Err: errors.New("waiting"), Quiet: true} }, "[]"},
		"quietly, for long": {20, func(int) error { return Error{Err: errors.New("waiting"), Quiet: true} }, "[WARN INFO]"},
		"with an excuse":    {20, func(int) error { return excusable }, "[]"},
	} {
		var log bytes.Buffer
		slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
		runTimes(t, &Loop{Excused: func() bool { return errors.Is(c.err(0), excusable) }}, func(run int) error {
			if run > c.failures {
				return nil
			}
			return c.err(run)
		}, func() { time.Sleep(time.Hour) })
		if got := fmt.Sprint(regexp.MustCompile("WARN|INFO").FindAllString(log.String(), -1)); got != c.want {
			t.Errorf("failing %s, it logged %s", name, &log)
		}
	}
}
