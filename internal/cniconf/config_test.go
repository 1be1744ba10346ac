package cniconf

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const chain = `{"cniVersion": "1.0.0", "name": "n", "plugins": [{"type": "weave-net", "ipam": {"type": "dhcp"}}, {"type": "portmap"}]}`

func load(t *testing.T, files map[string]string) []Config {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	configs, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return configs
}

func TestFilesLoadInTheRuntimesOrder(t *testing.T) {
	const single = `{"name": "n", "type": "multus"}`
	var got []string
	for _, c := range load(t, map[string]string{"9.json": single, "10.conflist": chain, "00.conf": single, "00.conflist.bak": chain}) {
		got = append(got, fmt.Sprint(filepath.Base(c.Path), c.Programs(), c.IsMultus(), c.Err))
	}
	want := "00.conf[multus] true <nil>; 10.conflist[weave-net portmap dhcp] false <nil>; 9.json[multus] true <nil>"
	if strings.Join(got, "; ") != want {
		t.Fatalf("got %q, want %s", got, want)
	}
}

func TestARejectedFileHasItsReason(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"a.conflist", " \n", "it is empty"},
		{"a.conflist", "\ufeff" + chain, "byte-order mark"},
		{"a.conflist", "\xff\xfe{\x00", "UTF-16"},
		{"a.conflist", "{\n\"name\": \"n\",\n}", "line 3, column 1"},
		{"a.conflist", "[]", "must be an object"},
		{"a.conflist", `{"cniVersion": 1.0}`, "cniVersion 1.0 must be a string"},
		{"a.conflist", `{"name": "n", "type": "bridge"}`, `no "plugins"`},
		{"a.conflist", `{"Name": "n", "plugins": [{"type": "bridge"}]}`, `no "name"`},
		{"a.conflist", `{"name": "n", "plugins": [{"type": "bridge"}, {}]}`, `plugin 2 has no "type"`},
		{"a.conf", chain, "must end in .conflist"},
	} {
		if err := load(t, map[string]string{c.name: c.text})[0].Err; err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %s", c.text, err, c.want)
		}
	}
}

func TestAFIFOIsRejectedWithoutBlocking(t *testing.T) {
	dir := t.TempDir()
	if err := syscall.Mkfifo(filepath.Join(dir, "a.conf"), 0o600); err != nil {
		t.Fatal(err)
	}
	if configs, err := Load(dir); err != nil || len(configs) != 1 || configs[0].Err == nil {
		t.Fatal(configs, err)
	}
}

func TestAPluginsRequestComesFromTheFirstValidFileThatUsesIt(t *testing.T) {
	configs := load(t, map[string]string{"1.conflist": `{"plugins": [{"type": "portmap"}]}`, "2.conflist": chain})
	found, request := FirstWith(configs, "portmap")
	if found != &configs[1] || string(request) != `{"cniVersion":"1.0.0","name":"n","type":"portmap"}` {
		t.Fatalf("%v: %s", found, request)
	}
	if request := found.Request(found.Plugins[1], []byte(`{"ips":[]}`)); !strings.Contains(string(request), `"prevResult":{"ips":[]}`) {
		t.Errorf("the previous result is missing from %s", request)
	}
	if found, _ := FirstWith(configs, "bridge"); found != nil {
		t.Errorf("found bridge in %s", found.Path)
	}
}
