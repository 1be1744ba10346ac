package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// runTimes runs the loop on a fake clock while drive does, and returns when each run began.
func runTimes(t *testing.T, loop *Loop, reconcile func(run int) error, drive func()) (times []time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		loop.Reconcile = func(context.Context) error {
			times = append(times, time.Since(start))
			return reconcile(len(times))
		}
		go loop.Run(t.Context())
		synctest.Wait()
		drive()
	})
	return times
}

func succeed(int) error { return nil }

func wantTimes(t *testing.T, got []time.Duration, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("it ran at %v, want %s", got, want)
	}
}

func TestABurstOfChangesIsOneRunAtTheEarliestDeadline(t *testing.T) {
	var slow, fast Output[int]
	loop := (&Loop{}).Watch(time.Second, &slow).Watch(Settle, &fast)
	wantTimes(t, runTimes(t, loop, succeed, func() {
		slow.Publish(new(1))
		for i := range 10 {
			fast.Publish(&i)
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Minute)
	}), "[0s 20ms]")
}

func TestATriggerDuringARunIsNotLost(t *testing.T) {
	loop := &Loop{}
	wantTimes(t, runTimes(t, loop, func(run int) error {
		if run == 1 {
			loop.Trigger(0)
			time.Sleep(time.Second)
		}
		return nil
	}, func() { time.Sleep(time.Minute) }), "[0s 1s]")
}

func TestTriggersDoNotShiftTheInterval(t *testing.T) {
	loop := &Loop{Interval: time.Second}
	wantTimes(t, runTimes(t, loop, succeed, func() {
		loop.Trigger(300 * time.Millisecond)
		time.Sleep(2500 * time.Millisecond)
	}), "[0s 300ms 1s 2s]")
}

func TestFailuresBackOffUntilOneRunSucceeds(t *testing.T) {
	wantTimes(t, runTimes(t, &Loop{}, func(run int) error {
		if run < 8 {
			return errors.New("no")
		}
		return nil
	}, func() { time.Sleep(time.Minute) }), "[0s 100ms 300ms 700ms 1.5s 3.1s 6.1s 9.1s]")
}

func TestOnlyStrictBackoffOutranksATrigger(t *testing.T) {
	for strict, want := range map[bool]string{false: "[0s 10ms]", true: "[0s 100ms]"} {
		loop := &Loop{StrictBackoff: strict}
		wantTimes(t, runTimes(t, loop, func(int) error { return errors.New("no") }, func() {
			loop.Trigger(10 * time.Millisecond)
			time.Sleep(150 * time.Millisecond)
		}), want)
	}
}

func TestStatusKeepsTheStartOfASeriesOfFailures(t *testing.T) {
	loop := &Loop{Reason: "Default"}
	errs := []error{errors.New("first"), fmt.Errorf("wrapped: %w", Error{Reason: "Special", Err: errors.New("second")}), nil}
	var seen []string
	runTimes(t, loop, func(run int) error { return errs[run-1] }, func() {
		start := time.Now()
		for _, pause := range []time.Duration{0, 150 * time.Millisecond, time.Second} {
			time.Sleep(pause)
			s := loop.Status()
			seen = append(seen, fmt.Sprintf("%s %d %t", s.Reason, s.Failures, s.FailingSince.Equal(start)))
		}
	})
	if want := []string{"Default 1 true", "Special 2 true", " 2 false"}; !slices.Equal(seen, want) {
		t.Errorf("got %q, want %q", seen, want)
	}
}

func TestACancelledLoopStopsWhenTheRunInProgressEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		loop, start, stuck := &Loop{Interval: Tick}, time.Now(), false
		loop.Reconcile = func(context.Context) error {
			time.Sleep(time.Hour)
			stuck = loop.Status().Stuck()
			return nil
		}
		loop.Run(ctx)
		if took := time.Since(start); took != time.Hour || !stuck {
			t.Errorf("Run took %v, and stuck was %t", took, stuck)
		}
	})
}

func TestAnEqualValueIsNotPublishedAgain(t *testing.T) {
	var out Output[[]int]
	notified := 0
	out.Subscribe(func() { notified++ })
	first := &[]int{1}
	out.PublishIfChanged(first)
	out.PublishIfChanged(&[]int{1})
	kept := out.Load() == first
	out.PublishIfChanged(&[]int{2})
	if !kept || notified != 2 {
		t.Errorf("kept the first: %t; notified %d times", kept, notified)
	}
}

func TestAPauseFollowsTheWorkUpToALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for work, want := range map[time.Duration]time.Duration{10 * time.Millisecond: 90 * time.Millisecond, time.Minute: maxPause} {
			var throttle Throttle
			throttle.Pause(time.Now().Add(-work), 9)
			if got := throttle.Remaining(); got != want {
				t.Errorf("after %v of work the pause is %v, want %v", work, got, want)
			}
		}
	})
}
