package admission

import (
	"encoding/hex"
	"testing"
	"time"
)

// What ADD does to the tables is tested on a real kernel, in integration.

func TestAnAgentIsAwayIfItHasStoppedOrHangs(t *testing.T) {
	for _, c := range []struct {
		running, behind bool
		silence         time.Duration
		want            State
	}{
		{true, false, time.Second, Present}, {true, true, time.Second, Behind},
		{false, false, 0, Away}, {false, true, 0, Away}, {true, false, Grace + 1, Away},
	} {
		if got := judge(c.running, c.behind, c.silence); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

// A plugin reads the record of an earlier agent, so this value may never change.
func TestTheKeyOfANamespaceIsFixed(t *testing.T) {
	if got := hex.EncodeToString([]byte(NamespaceKey("default"))); got != "37a8eec1ce19687d132fe29051dca629" {
		t.Errorf("got %s", got)
	}
}
