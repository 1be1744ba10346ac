package inventory

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

const containerdConfig, crioConfig = "etc/containerd/config.toml", "etc/crio/crio.conf"

type files map[string]string

// configured returns a runtime with that command line, which has read those files.
func configured(t *testing.T, commandLine string, texts files) (r Runtime, usesCNI bool) {
	t.Helper()
	tree, root := fstest.MapFS{}, t.TempDir()
	for path, text := range texts {
		tree[path] = &fstest.MapFile{Data: []byte(text)}
	}
	if err := os.CopyFS(root, tree); err != nil {
		t.Fatal(err)
	}
	args := strings.Fields(commandLine)
	r = Runtime{Name: args[0], BinDirs: []string{"bin"}, ConfDir: "conf", args: args}
	usesCNI = r.readConfig(root)
	return r, usesCNI
}

func TestARuntimesDirectoriesComeFromItsFilesAndFlags(t *testing.T) {
	for _, c := range []struct {
		name, commandLine string
		files             files
		want              string
	}{
		{"no file", "containerd", nil, "[bin] conf"},
		{"version 1", "containerd", files{containerdConfig: "[plugins.cri.cni]\nbin_dir = '/a'\nconf_dir = '/b'"}, "[/a] /b"},
		{"version 2", "containerd -c /c.toml", files{"c.toml": `version = 2
			[plugins."io.containerd.gc.v1.scheduler"]
			pause_threshold = 0.02
			[plugins."io.containerd.grpc.v1.cri".cni]
			# conf_dir = "/commented"
			bin_dir = "/a"`}, "[/a] conf"},
		{"version 3", "containerd", files{containerdConfig: `[plugins.'io.containerd.cri.v1.runtime'.cni]
			bin_dir = ''
			bin_dirs = [
				"/a",
				# "/b",
				'/c # d',
			]
			"conf_dir"="/e"`}, "[/a /c # d] /e"},
		{"inline table", "containerd", files{containerdConfig: "[plugins.cri]\ncni = {bin_dir = '/a'}"}, "[/a] conf"},
		{"saved on Windows", "containerd", files{containerdConfig: "\ufeff[plugins.cri.cni]\r\nbin_dir = '/a'\r\n"}, "[/a] conf"},
		{"imports", "containerd", files{
			containerdConfig:          "imports = ['d/*.toml', '/x.toml']\n[plugins.cri.cni]\nbin_dir = '/a'\nconf_dir = '/b'",
			"etc/containerd/d/1.toml": "[plugins.cri.cni]\nbin_dir = '/c'", "x.toml": "[plugins.cri.cni]\nconf_dir = '/d'",
		}, "[/c] /d"},
		{"drop-ins", "crio", files{
			crioConfig:            "[ crio.network ]\nnetwork_dir = '/a'\nplugin_dirs = ['/b']",
			crioConfig + ".d/10-": "[crio.network]\nplugin_dirs = ['/c', '/d']",
		}, "[/c /d] /a"},
		{"flags override files", "crio --cni-config-dir /b", files{crioConfig: "[crio.network]\nnetwork_dir = '/a'"}, "[bin] /b"},
		{"kubelet", "kubelet --cni-bin-dir=/a,/b --cni-conf-dir /c --cni-conf-dir=/d", nil, "[/a /b] /d"},
	} {
		r, usesCNI := configured(t, c.commandLine, c.files)
		if got := fmt.Sprint(r.BinDirs, " ", r.ConfDir); got != c.want || !usesCNI || r.ConfigErr != nil {
			t.Errorf("%s: got %s, want %s; uses CNI: %v, error: %v", c.name, got, c.want, usesCNI, r.ConfigErr)
		}
	}
}

func TestAContainerdWithoutCRIUsesNoCNI(t *testing.T) {
	for plugin, want := range map[string]bool{"cri": false, "io.containerd.grpc.v1.cri": false, "io.containerd.snapshotter.v1.zfs": true} {
		if _, got := configured(t, "containerd", files{containerdConfig: "disabled_plugins = ['" + plugin + "']"}); got != want {
			t.Errorf("without %s it uses CNI: %v", plugin, got)
		}
	}
}

func TestAFileThatDoesNotParseIsNamedWithItsLine(t *testing.T) {
	for _, text := range []string{"network_dir = /a", "plugin_dirs = '/a'", "[crio.network]"} {
		r, _ := configured(t, "crio", files{crioConfig + ".d/10-bad": "[crio.network]\n" + text, crioConfig + ".d/20-good": ""})
		if r.BadConfig != "/"+crioConfig+".d/10-bad" || !strings.HasPrefix(fmt.Sprint(r.ConfigErr), "line 2") {
			t.Errorf("%q: %s: %v", text, r.BadConfig, r.ConfigErr)
		}
	}
}
