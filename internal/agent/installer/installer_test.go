package installer

import (
	"os"
	"path/filepath"
	"testing"

	"weave-cni/internal/agent/encryption"
	"weave-cni/internal/agent/enforcer"
	"weave-cni/internal/agent/move"
	"weave-cni/internal/agent/ranges"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/agent/underlay"
	"weave-cni/internal/cniconf"
)

func TestTheNodeIsChangedOnlyOnceItBelongsToTheCluster(t *testing.T) {
	for _, missing := range []string{"", "policy", "underlay", "takeover", "decision", "range"} {
		var policy reconcile.Output[enforcer.Status]
		var endpoint reconcile.Output[underlay.Endpoint]
		var verdict reconcile.Output[ranges.Verdict]
		verdict.Publish(&ranges.Verdict{})
		policy.Publish(&enforcer.Status{})
		endpoint.Publish(&underlay.Endpoint{})
		var decision reconcile.Output[encryption.Decision]
		decision.Publish(&encryption.Decision{})
		var stage reconcile.Output[move.Stage]
		stage.Publish(&move.Stage{Beside: missing == "takeover"})
		switch missing {
		case "decision":
			decision.Publish(nil)
		case "policy":
			policy.Publish(nil)
		case "underlay":
			endpoint.Publish(nil)
		case "range":
			verdict.Publish(&ranges.Verdict{Refusal: "RangeMismatch"})
		}
		p := &pluginInstaller{in: PluginInputs{&policy, &endpoint, &verdict, &decision, &stage}}
		if got := p.mayPrepare(); got != (missing == "") {
			t.Errorf("without %q: got %t", missing, got)
		}
	}
}

func TestTheAgentFollowsAnEditedConflistButNotABrokenOne(t *testing.T) {
	for keys, wantEdited := range map[string]bool{`"ipMasq": false`: true, `"ipMasq": false, "mtu": "x"`: false} {
		dir := t.TempDir()
		conflist := `{"cniVersion": "1.0.0", "name": "edited",
			"plugins": [{"type": "weave-net", "ipam": {"subnet": "10.1.0.0/24"}, ` + keys + `}]}`
		if err := os.WriteFile(filepath.Join(dir, "10-weave.conflist"), []byte(conflist), 0o600); err != nil {
			t.Fatal(err)
		}
		configs, err := cniconf.Load(dir)
		network := describeNetwork(configs)
		if err != nil || (network.Name == "edited") != wantEdited || network.IPMasq == wantEdited {
			t.Errorf("%s: got %q with masquerade %t, and %v", keys, network.Name, network.IPMasq, err)
		}
	}
}
