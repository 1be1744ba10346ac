package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestTheOtherRangesAreReadAsPeopleTypeThem(t *testing.T) {
	const want = "[10.64.0.0/12 fd00::/64 10.244.0.0/16] [10.79.0.0/16 fd00::f:0/112] flannel []"
	for _, environ := range []string{
		"WEAVE_PREVIOUS_RANGE=10.244.0.0/16|WEAVE_FIXED_RANGE=10.79.0.0/16,fd00::f:0/112|WEAVE_MIGRATE_FROM=flannel",
		"WEAVE_PREVIOUS_RANGE= 10.244.0.0/16\n|WEAVE_FIXED_RANGE='FD00::F:0/112, 10.79.0.0/16,'\r\n|WEAVE_MIGRATE_FROM=\"Flannel\" \n",
		"WEAVE_PREVIOUS_RANGE=fd00::/64 10.244.0.0/16|WEAVE_FIXED_RANGE=\"10.79.0.0/16\"\n\"fd00::f:0/112\"|WEAVE_MIGRATE_FROM=FLANNEL",
	} {
		c, err := Load(strings.Split("IPALLOC_RANGE=10.64.0.0/12,fd00::/64|"+environ, "|"))
		if got := fmt.Sprintf("%v %v %s %v", c.AllRanges(), c.FixedRanges, c.MoveFrom, c.Notes); got != want || err != nil {
			t.Errorf("%q gives %s, %v", environ, got, err)
		}
	}
}

func TestABlankOrUnchangedRangeIsNone(t *testing.T) {
	for _, variable := range []string{
		"WEAVE_PREVIOUS_RANGE=", "WEAVE_PREVIOUS_RANGE= \n", "WEAVE_PREVIOUS_RANGE=10.32.0.0/12", `WEAVE_FIXED_RANGE=""`,
		"WEAVE_MIGRATE_FROM= ",
	} {
		if c, err := Load([]string{variable}); len(c.PreviousRanges)+len(c.FixedRanges)+len(c.MoveFrom)+len(c.Notes) > 0 || err != nil {
			t.Errorf("%q gives %v, %v", variable, c, err)
		}
	}
}

func TestAnAddressInPlaceOfARangesStartGetsALine(t *testing.T) {
	c, err := Load([]string{"WEAVE_FIXED_RANGE=10.47.0.5/16"})
	const want = "[10.47.0.0/16] [WEAVE_FIXED_RANGE has 10.47.0.5/16, which counts as 10.47.0.0/16]"
	if got := fmt.Sprint(c.FixedRanges, c.Notes); got != want || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestARangeOrAMoveThatCannotWorkIsRefusedWithTheReason(t *testing.T) {
	for environ, want := range map[string]string{
		"WEAVE_FIXED_RANGE=10.47.0.5":                         "has no prefix length",
		"WEAVE_FIXED_RANGE=10.48.0.0/16":                      "must be a part of IPALLOC_RANGE, 10.32.0.0/12",
		"WEAVE_FIXED_RANGE=10.32.0.0/12":                      "must be a part",
		"WEAVE_FIXED_RANGE=fd00::/112":                        "must be a part",
		"WEAVE_FIXED_RANGE=10.46.0.0/16,10.47.0.0/16":         "two ranges of one family",
		"WEAVE_FIXED_RANGE=fd00::/80|IPALLOC_RANGE=fd00::/64": "holds all the blocks",
		"WEAVE_PREVIOUS_RANGE=old":                            "not a subnet",
		"WEAVE_PREVIOUS_RANGE=10.1.0.0/16,10.2.0.0/16":        "two ranges of one family",
		"WEAVE_PREVIOUS_RANGE=fd00::/64":                      "no range of that family",
		"WEAVE_PREVIOUS_RANGE=10.0.0.0/7":                     "wider than /8",
		"WEAVE_MIGRATE_FROM=calico":                           "must be weave-net or flannel",
		"WEAVE_MIGRATE_FROM=flannel|IPALLOC_RANGE=fd00::/64":  "needs an IPv4 range",
		"WEAVE_MIGRATE_FROM=weave-net|WEAVE_PORT=7000":        "needs the default WEAVE_PORT",
	} {
		name, _, _ := strings.Cut(environ, "=")
		_, err := Load(strings.Split(environ, "|"))
		if !strings.HasPrefix(fmt.Sprint(err), name) || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gives %v", environ, err)
		}
	}
}

func TestTheAgentOfAMoveRoutesNothingDirectly(t *testing.T) {
	if c, err := Load([]string{"WEAVE_MIGRATE_FROM=flannel", "WEAVE_DIRECT_ROUTING=true"}); c.DirectRouting || err != nil {
		t.Errorf("got %v, %v", c, err)
	}
}
