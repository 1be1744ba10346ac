package install

import (
	"fmt"
	"strings"
	"testing"

	"weave-cni/integration/harness"
)

func TestEveryCommandExplainsItself(t *testing.T) {
	n := harness.NewBlankNode(t)
	for _, command := range []string{"install", "uninstall", "doctor", "status", "ps", "report", "version"} {
		n.Weave("--help").Exits(0, "  "+command+" ")
		n.Weave(command, "--help").Exits(0, "Examples:\n  weave "+command, "--bin-dir", "--json")
		n.Weave("help", command).Exits(0, "Usage: weave "+command)
		n.Weave(command, "--nonsense").Exits(2, "nonsense", "--help")
		n.Weave(command, "extra").Exits(2, `"extra"`)
	}
	n.Weave().Exits(2, "name a command")
	n.Weave("launch").Exits(2, `no command "launch"`)
	harness.Equal(t, "what they left", n.Sh("find /opt /var/lib -mindepth 1"), "")
}

func TestStatusPsAndReportShowTheNode(t *testing.T) {
	n := harness.NewInstalledNode(t, "--range", "10.1.0.0/24,fd00::/120")
	n.Weave("--local", "status").Exits(0, "weave (absent)", "0 used, 253 free")
	harness.Equal(t, "no attachments", n.Weave("ps", "--json").Exits(0).Stdout, "[]\n")
	web := n.NewPod()
	added := n.Call("ADD", harness.Conf(), web, "CNI_ARGS=K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web\x1b").OK()
	n.Attach(harness.ConfOf("weave-ipam"))
	n.Call("ADD", harness.Conf(`"name": "other", "ipam": {"type": "host-local", "subnet": "10.2.0.0/24"}`),
		n.NewPod(), "CNI_PATH="+harness.PluginDir()).OK()
	before := n.Snapshot()

	var version struct{ Version string }
	n.Weave("version", "--json").Exits(0).Decode(&version)
	n.RunTool(harness.BinDir+"/weave-plugin-"+version.Version, nil, "status", "--local").Exits(0,
		"Version: "+version.Version, "Installed: "+version.Version, "Range: 10.1.0.0/24\n      Addresses: 2 used, 251 free",
		"Range: fd00::/120", "Bridge: weave (up)", "MTU: 1500")
	rows := strings.Split(n.Weave("ps").Exits(0).Stdout, "\n")
	harness.Equal(t, "the first row", fmt.Sprint(strings.Fields(rows[1])),
		fmt.Sprintf("[%s shop/web? eth0 10.1.0.2,fd00::2 %s %s attached]", web.ID, added.Interfaces[2].Mac, added.HostVeth()))
	harness.Mentions(t, rows[2], "10.1.0.3,fd00::3", "lent")
	harness.Mentions(t, rows[3], "10.2.0.2", "vethwepl", " 02:")

	var report struct {
		Status struct {
			MTU    int
			Ranges []struct{ Used, Free int }
		}
		Attachments []struct{ Pod string }
		Checks      []struct{ Status string }
	}
	n.Weave("report").Exits(0).Decode(&report)
	harness.Equal(t, "the report", fmt.Sprint(report.Status, report.Attachments, report.Checks[0]),
		"{1500 [{2 251} {2 252}]} [{shop/web?} {} {}] {ok}")
	n.WantUnchanged(before)

	n.Write(harness.ConflistPath, `{"name": "weave", "plugins": [{"type": "weave-net", "mtu": "x"}]}`)
	n.Weave("status").Exits(1, `mtu "x"`)
	n.Weave("report").Exits(0, `"errors": [`+"\n")
}
