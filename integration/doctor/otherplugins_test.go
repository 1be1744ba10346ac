package doctor

import (
	"fmt"
	"testing"

	"weave-cni/integration/harness"
)

// useTypes installs the reference plugins, and a configuration for the bridge cni7 with these types.
func useTypes(n *harness.Node, plugin, ipam string) {
	n.Sh("cp %[1]s/bridge %[1]s/host-local %[2]s", harness.PluginDir(), harness.BinDir)
	n.Write(harness.ConflistPath, fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "weave", "plugins": [{"type": %q, "bridge": "cni7",
		"isGateway": true, "ipam": {"type": %q, "subnet": "10.22.0.0/29"}}]}`, plugin, ipam))
}

func TestTheAddressesOfAnotherPluginsContainersAreNotGivenOut(t *testing.T) {
	n := harness.NewInstalledNode(t)
	useTypes(n, "bridge", "host-local")
	old := n.StartPod()
	useTypes(n, "weave-net", "weave-ipam")
	p := n.StartPod()
	harness.Equal(t, "the new pod's address", fmt.Sprint(p.HeldAddrs()), "[10.22.0.3]")
	p.Reach(old, "10.22.0.2")
	c := harness.Conf(`"bridge": "cni7", "ipam": {"subnet": "10.22.0.0/29"}`)
	n.Call("ADD", c, n.NewPod(), "CNI_ARGS=IP=10.22.0.2").Fails(100, "another plugin")
	n.WantHealthy()

	old.Sh("ip link delete eth0")
	n.Call("ADD", c, n.NewPod(), "CNI_ARGS=IP=10.22.0.2").OK()
}

func TestTheDoctorFindsAnAddressThatTwoPluginsGaveOut(t *testing.T) {
	for _, order := range [][2][2]string{
		{{"weave-net", "weave-ipam"}, {"bridge", "host-local"}},
		{{"bridge", "host-local"}, {"bridge", "weave-ipam"}},
	} {
		n := harness.NewInstalledNode(t)
		for _, types := range order {
			useTypes(n, types[0], types[1])
			n.StartPod()
		}
		if order[0][0] == "weave-net" {
			useTypes(n, "weave-net", "weave-ipam")
		}
		harness.Mentions(t, fmt.Sprint(n.Diagnose(1)), "two containers on the bridge cni7 have the address 10.22.0.2")
	}
}

func TestTheDoctorJudgesWeaveIPAMUnderAnotherPlugin(t *testing.T) {
	n := harness.NewInstalledNode(t)
	useTypes(n, "bridge", "weave-ipam")
	n.Sh("%s", harness.EditConflist(`"isGateway"`, `"portIsolation": true, "isGateway"`)) // weave-net refuses that key
	n.StartPod()
	for range 2 {
		n.WantHealthy()
		harness.Omits(t, n.Weave("doctor").Exits(0, "1 used, 4 free", "not tested").Stdout, "Pods can start and reach")
		n.Sh("cd %s; mv * other; mv other 30-lan.conflist", harness.ConfDir)
	}
	for range 4 {
		n.StartPod()
	}
	harness.Mentions(t, fmt.Sprint(n.Diagnose(1)), "is full", "30-lan.conflist")
	n.Sh("rm %s/bridge", harness.BinDir)
	harness.Mentions(t, fmt.Sprint(n.Diagnose(1)), `failed to find plugin "bridge"`)
}

func TestAPluginThatIsInstalledIsNotSaidToBeMissing(t *testing.T) {
	n := harness.NewInstalledNode(t)
	useTypes(n, "bridge", "host-local")
	harness.Omits(t, fmt.Sprint(n.Diagnose(1)), "failed to find")
}
