package netutil

import (
	"strings"
	"testing"
)

// nftRules takes each rule as "MATCH|TARGET", and numbers them from 1.
func nftRules(texts ...string) (rules []nftRule) {
	for i, text := range texts {
		match, target, _ := strings.Cut(text, "|")
		rules = append(rules, nftRule{handle: uint64(i + 1), target: target})
		if match != "" {
			rules[i].matches = []string{match}
		}
	}
	return rules
}

func TestAJumpGoesBeforeTheRulesThatEndAChain(t *testing.T) {
	for _, c := range []struct {
		rules []string
		want  uint64
	}{
		{[]string{"-m lookup|-j DROP", "-p 6|-j REJECT", "|-j OTHER", "|"}, 0},
		{[]string{"-m lookup|-j DROP", "|-j DROP", "|-j DROP"}, 2},
		{[]string{"-i eth0|-j REJECT", "-p 17|-j REJECT", "-p 6|-j REJECT", "|-j REJECT"}, 2},
		{[]string{"|-j ACCEPT"}, 1},
		{[]string{"|-g other"}, 1},
	} {
		if got := jumpPosition(nftRules(c.rules...)); got != c.want {
			t.Errorf("%q: got %d, want %d", c.rules, got, c.want)
		}
	}
}

func TestEveryBaseChainThatWouldDropNeedsAJump(t *testing.T) {
	for want, chains := range map[string][]nftChain{
		"FORWARD":           {{name: "accepts", hook: "FORWARD"}, {name: "input", hook: "INPUT", dropsByDefault: true}},
		"FORWARD forward":   {{name: "forward", hook: "FORWARD", dropsByDefault: true}},
		"FORWARD last":      {{name: "FORWARD", hook: "FORWARD"}, {name: "last", hook: "FORWARD", rules: nftRules("|-j REJECT")}},
		"weave-cni-FORWARD": {{name: "FORWARD"}},
	} {
		var got []string
		for _, parent := range testChain.parentsIn(nftTable{chains: chains}) {
			got = append(got, parent.name)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAChainThatNFTLoadedWorksIfItHasTheSameRules(t *testing.T) {
	const same = "-i br|-j ACCEPT"
	for name, c := range map[string]struct {
		rules []string
		want  bool
	}{
		"once":                      {[]string{same}, true},
		"twice":                     {[]string{same, same}, true},
		"again, without its target": {[]string{same, "-i br|"}, true},
		"only without its target":   {[]string{"-i br|"}, false},
		"for another link":          {[]string{"-i other|-j ACCEPT"}, false},
		"with the host's rule":      {[]string{same, "|-j DROP"}, false},
		"empty":                     {nil, false},
	} {
		table := nftTable{chains: []nftChain{{name: testChain.Name, rules: nftRules(c.rules...)}}}
		if testChain.worksIn(table) != c.want || testChain.hasRulesIn(table) {
			t.Errorf("%s: want %t, and a repair all the same", name, c.want)
		}
	}
}
