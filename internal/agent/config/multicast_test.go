package config

import (
	"strings"
	"testing"
)

func TestMulticastSettings(t *testing.T) {
	for variable, want := range map[string]Multicast{
		"WEAVE_MULTICAST=": {MulticastOn, 50000}, "WEAVE_MULTICAST= OFF ": {MulticastOff, 50000},
		"WEAVE_MULTICAST=All":   {MulticastAll, 50000},
		"WEAVE_MULTICAST=false": {MulticastOff, 50000}, "WEAVE_MULTICAST_FLOOD_LIMIT= 7 ": {MulticastOn, 7},
	} {
		if c, err := Load([]string{variable}); err != nil || c.Multicast != want || len(c.Notes) > 0 {
			t.Errorf("%s: got %+v, %v, %q", variable, c.Multicast, err, c.Notes)
		}
	}
	for _, variable := range []string{"WEAVE_MULTICAST=some", "WEAVE_MULTICAST_FLOOD_LIMIT=0", "WEAVE_MULTICAST_FLOOD_LIMIT=10k"} {
		name, _, _ := strings.Cut(variable, "=")
		if _, err := Load([]string{variable}); err == nil || !strings.HasPrefix(err.Error(), name+"=") {
			t.Errorf("%s: got %v", variable, err)
		}
	}
}
