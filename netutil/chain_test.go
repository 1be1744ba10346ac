package netutil

import (
	"slices"
	"strings"
	"testing"
)

var testChain = Chain{Table: "filter", Parent: "FORWARD", Name: "OURS", Rules: []Rule{{"from pods", []string{"-i", "br", "-j", "ACCEPT"}}}}

const (
	ownRule    = `-A OURS -m comment --comment "OURS: from pods" -i br -j ACCEPT`
	jumpSpec   = ` -m comment --comment "OURS: weave-cni" -j OURS`
	jumpRule   = "-A FORWARD" + jumpSpec
	deleteJump = "-D FORWARD" + jumpSpec
	hostRule   = "-A FORWARD -i eth0 -j DROP"
	catchAll   = "-A FORWARD -j REJECT --reject-with icmp-host-prohibited"
)

func TestARepairLeavesTheRulesAndOneReachableJump(t *testing.T) {
	type rules = []string
	for name, test := range map[string]struct{ own, parent, want rules }{
		"intact":       {rules{ownRule}, rules{hostRule, jumpRule}, nil},
		"missing":      {nil, rules{hostRule}, rules{":OURS - [0:0]", ownRule, jumpRule}},
		"a rule twice": {rules{ownRule, ownRule}, rules{jumpRule}, rules{":OURS - [0:0]", ownRule}},
		"a catch-all":  {rules{ownRule}, rules{hostRule, catchAll}, rules{"-I FORWARD 2" + jumpSpec}},
		"two jumps":    {rules{ownRule}, rules{jumpRule, jumpRule, catchAll}, rules{deleteJump, deleteJump, "-I FORWARD 1" + jumpSpec}},
	} {
		if got := testChain.repairCommands(test.own, test.parent); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestOnlyAnUnconditionalDropOrRejectIsACatchAll(t *testing.T) {
	for rule, want := range map[string]bool{
		catchAll:               true,
		hostRule:               false,
		"-A FORWARD -j DROP":   true,
		"-A FORWARD -j ACCEPT": false,
		`-A FORWARD -m comment --comment "the end" -j DROP`:                        true,
		`-A FORWARD -m comment --comment x -m conntrack --ctstate INVALID -j DROP`: false,
	} {
		if isCatchAllReject(rule) != want {
			t.Errorf("%s: want %t", rule, want)
		}
	}
}

func TestOnlyACatchAllBeforeTheJumpShadowsIt(t *testing.T) {
	for _, test := range []struct {
		lines []string
		want  string
	}{
		{[]string{hostRule, catchAll, jumpRule}, catchAll},
		{[]string{"-A INPUT -j DROP", jumpRule, catchAll}, ""},
		{[]string{catchAll}, ""},
	} {
		if got := (Table{Lines: test.lines}).Shadow(testChain); got != test.want {
			t.Errorf("%q: got %q, want %q", test.lines, got, test.want)
		}
	}
}

func TestAnArgumentCannotStartAnotherRestoreLine(t *testing.T) {
	line := testChain.restoreLine("-A OURS", Rule{"c", []string{"-i", "a\n-F"}})
	if !strings.HasSuffix(line, ` -i "a\n-F"`) {
		t.Fatalf("got %q", line)
	}
}

func TestTheProgramFollowsFamilyAndBackEnd(t *testing.T) {
	for want, table := range map[string]Table{
		"iptables-nft":     {BackEnd: "nft"},
		"ip6tables-legacy": {BackEnd: "legacy", IPv6: true},
		"iptables":         {BackEnd: "nft", unsuffixed: true},
	} {
		if got := table.Program(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
