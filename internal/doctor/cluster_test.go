package doctor

import (
	"net/netip"
	"slices"
	"strconv"
	"testing"

	"weave-cni/internal/api"
)

func TestAnUnreachablePeerIsAFailureIfItCanHavePods(t *testing.T) {
	e := scratchExam(t)
	down := []api.Peer{{Node: "new", State: api.Failed}}
	for i := range 12 {
		down = append(down, api.Peer{Node: "node" + strconv.Itoa(i), State: api.Failed, Blocks: make([]netip.Prefix, 1)})
	}
	e.checkPeers(api.Report{Peers: []api.Peer{down[0], {State: api.Pending}, down[1]}})
	wantFindings(t, e, "failure: pods on node0", "warning: pods on new")
	e.checkPeers(api.Report{Peers: down})
	wantFindings(t, e, slices.Repeat([]string{"failure: node"}, 10)...)
}

func TestTheAgentsTroublesAreWarningsWhilePodsCanStart(t *testing.T) {
	e := scratchExam(t)
	e.checkCluster(api.Report{Ready: true, Problems: []string{"slow"}, Ranges: []api.Range{{}, {Exhausted: true, Free: 3}}}, nil)
	wantFindings(t, e, "warning: slow", "warning: 3 addresses left")
	e.checkCluster(api.Report{Problems: []string{"stuck"}, Ranges: []api.Range{{Exhausted: true}}}, nil)
	wantFindings(t, e, "failure: stuck", "failure: is used up")
	e.checkCluster(api.Report{}, api.ErrNoAgent)
	wantFindings(t, e, "failure: holds no grant")
	e.checkCluster(api.Report{}, api.ErrOlderAgent)
	wantFindings(t, e, "warning: the cluster was not checked")
}

func TestPeersInTheClearShareAFindingAndKeepBackTheAdviceToRequireEncryption(t *testing.T) {
	e, agent := scratchExam(t), api.Report{Encryption: api.Encryption{Mode: api.EncryptionOptional}}
	for i := range 7 {
		agent.Peers = append(agent.Peers, api.Peer{Node: strconv.Itoa(i), State: api.Established, Blocks: make([]netip.Prefix, 1)})
	}
	e.checkEncryption(agent)
	wantFindings(t, e)
	for i := range agent.Peers {
		agent.Peers[i].Note = api.NotEncrypted + ": why"
	}
	e.checkEncryption(agent)
	wantFindings(t, e, "warning: 0, 1, 2, 3, 4 and 2 more: not encrypted: why")
	if len(e.advice) != 1 {
		t.Errorf("the advice is %v", e.advice)
	}
}
