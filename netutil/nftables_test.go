package netutil

import (
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

func TestARuleMentionsALinkInAMatchASetOrItsComment(t *testing.T) {
	for name, rule := range map[string]*nftables.Rule{
		"match":   {Exprs: []expr.Any{&expr.Meta{Key: expr.MetaKeyIIFNAME}, &expr.Cmp{Data: []byte("weave\x00")}}},
		"set":     {Exprs: []expr.Any{&expr.Lookup{SetName: "weave_links"}}},
		"comment": {UserData: []byte("for weave")},
	} {
		rule.Table, rule.Chain = &nftables.Table{Name: "filter"}, &nftables.Chain{Name: "forward"}
		if !ruleMentions(rule, "weave") || ruleMentions(rule, "cni0") {
			t.Errorf("the %s is misread", name)
		}
	}
}
