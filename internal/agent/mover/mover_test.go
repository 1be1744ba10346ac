package mover

import (
	"net/netip"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/api"
)

func TestTrustedSubnetsAreComparedOnlyWithThoseOfARouterThatAnswers(t *testing.T) {
	var ours config.Config
	ours.MoveFrom, ours.Encryption.Mode = api.WeaveNet, api.EncryptionRequired
	ours.Encryption.Trusted = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	for version, fits := range map[string]bool{"2.9.0": false, "": true} {
		inspect := func() api.OldNetwork { return api.OldNetwork{Version: version, Encrypted: true} }
		m := controller{config: ours, node: Node{Inspect: inspect}, in: Inputs{Pods: &cluster.Store[cluster.Pod]{}}}
		if err := m.checkSettings(); (err == nil) != fits {
			t.Errorf("with the version %q: %v", version, err)
		}
	}
}
