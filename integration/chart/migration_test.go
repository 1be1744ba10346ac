//go:build e2e

package chart

import (
	"strings"
	"testing"

	"weave-cni/internal/api"
	"weave-cni/internal/kubectl/manifest"
)

func TestAMoveByValuesHasTheObjectsOfAMoveByTheCommand(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		documents := []string{toJSON(t, manifest.Order(api.StepSwitch, "node2", "1"))}
		for _, object := range manifest.MoveObjects(manifest.Settings{}, api.WeaveNet) {
			documents = append(documents, toJSON(t, object))
		}
		want := parse(t, strings.Join(documents, "\n---\n"))
		delete(field(want["DaemonSet/"+api.MoveName], "spec", "updateStrategy").(map[string]any), "rollingUpdate") // the API's default
		got := h.render(t, `migration: {from: weave-net, step: switch, through: node2, attempt: 1}`)
		wantSame(t, "the number of objects", len(got), len(want))
		for name, object := range want {
			if !strings.HasPrefix(name, "CustomResourceDefinition/") { // those have Helm's annotation besides
				wantSame(t, name, got[name], object)
			}
		}
	})
}

func TestValuesThatWouldHarmAMoveAreRefused(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		h.wantRefusal(t, "--set migration.step=switch", "migration.step needs migration.from")
		h.wantRefusal(t, "--set migration.from=calico,migration.step=switch", "from")
		h.wantRefusal(t, "--set migration.from=flannel,migration.step=go", "step")
		h.on(t, applied(t)).wantRefusal(t, "--set migration.from=flannel,migration.step=switch", "runs weave-cni already")
		moving := cluster{Connected: true, Moves: map[string]string{"node1": api.MoveDone, "node2": api.MoveStopped}}
		h.on(t, moving).wantRefusal(t, "", "node2 is stopped")
		moving.Moves["node2"] = api.MoveDone
		wantSame(t, "the DaemonSet after the move", h.on(t, moving).render(t, "").daemonSet(t).Name, api.AppName)
	})
}

func TestFlannelWaitsForTheAgentOnlyWhereThatEnforcesPolicy(t *testing.T) {
	eachHelm(t, func(t *testing.T, h helm) {
		const move = "--kube-version 1.30.0 --set admissionPolicy=true,migration.from=flannel,migration.step=switch"
		for _, object := range manifest.JoinPolicy() {
			name := object.GetKind() + "/" + object.GetName()
			wantSame(t, name, h.render(t, move)[name], parse(t, toJSON(t, object))[name])
			for _, change := range []string{
				"migration.from=weave-net", "migration.step=rollback", "migration.step=", "networkPolicy=false", "admissionPolicy=false",
			} {
				wantSame(t, name+" with "+change, len(h.render(t, move+","+change)[name]), 0)
			}
		}
		wantSame(t, "the agents' own policy", len(h.render(t, move)["ValidatingAdmissionPolicy/weave-net-own-node"]), 0)
	})
}
