package ipam

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func files(s *Store, kind string) []string {
	return must(filepath.Glob(filepath.Join(s.dir, kind, "*", "*")))
}

// loadFixture copies a released format's files into this boot's directory.
func loadFixture(t testing.TB, s *Store, name string) {
	fixture := os.DirFS(filepath.Join("testdata", name))
	for _, path := range must(fs.Glob(fixture, "*/*/*")) {
		data := must(fs.ReadFile(fixture, path))
		path = strings.ReplaceAll(path, "_", ":") // which a module's file names cannot hold
		if plain, zipped := strings.CutSuffix(path, ".gz"); zipped {
			path, data = plain, must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(data)))))
		}
		check(t, os.MkdirAll(filepath.Join(s.dir, filepath.Dir(path)), dirMode))
		check(t, os.WriteFile(filepath.Join(s.dir, path), data, 0o600))
	}
}

// This must pass unchanged in every later release.
func TestAVersion1StoreOpensWhole(t *testing.T) {
	s := open(t, tempDir(t), nil)
	loadFixture(t, s, "store-v1")
	var got []string
	for _, l := range must(s.Leases()) {
		got = append(got, fmt.Sprintln(l.Network, l.ContainerID, l.IfName, l.Pod, l.Sandbox, l.Link, l.Addrs))
	}
	const want = "net web eth0 default/web /run/netns/web {vethwepl0123456 7 4026531840} [10.32.0.2 fd00:32::2]\n" +
		"net lent eth0   { 0 0} [10.32.0.4]\n"
	if strings.Join(got, "") != want {
		t.Fatalf("the leases are\n%s", strings.Join(got, ""))
	}
	_, err := s.Acquire(request("new", "10.32.0.0/15", "10.32.0.255"))
	wantError(t, err, ErrInUse, "another range")
	// 10.32.0.3 has been used and freed, so it is reused last.
	if lease := must(s.Acquire(request("new", "10.32.0.0/24"))); lease.Addrs[0].String() != "10.32.0.5" || !lease.Fresh {
		t.Fatalf("got %+v", lease)
	}
	check(t, s.Release(attachment("web")))
	acquire(t, s, request("next", "10.32.0.0/24,fd00:32::/64", "10.32.0.2", "fd00:32::2"))
}

func TestNewerFormatsAreRefusedAndLeftAlone(t *testing.T) {
	for kind, upgrade := range map[string]func([]byte) []byte{
		"maps":   func(data []byte) []byte { return append(data[:8:8], 2, 0, 0, 0, 0, 0, 0, 0) },
		"leases": func([]byte) []byte { return []byte("weave-lease 2\nanything at all") },
	} {
		s := must(Open(tempDir(t), nil))
		acquire(t, s, request("c", "10.0.0.0/24"))
		check(t, s.Close())
		path := files(s, kind)[0]
		newer := upgrade(must(os.ReadFile(path)))
		check(t, os.WriteFile(path, newer, 0o600))
		_, err := s.Acquire(request("c", "10.0.0.0/24"))
		for _, err := range []error{err, s.Release(attachment("c")), s.Reclaim()} {
			wantError(t, err, nil, "format version 2 is newer")
		}
		if !bytes.Equal(must(os.ReadFile(path)), newer) {
			t.Fatal(path, "was changed")
		}
	}
}

func TestALostMapIsRebuiltFromTheRecords(t *testing.T) {
	s := open(t, tempDir(t), nil)
	acquire(t, s, request("old", "10.0.0.0/24"))
	check(t, s.Close())
	check(t, os.Truncate(files(s, "maps")[0], 100))
	if lease := must(s.Acquire(request("new", "10.0.0.0/24"))); lease.Addrs[0].String() != "10.0.0.3" || lease.Fresh {
		t.Fatalf("got %+v", lease)
	}
	must(s.Lookup(attachment("old")))
}

func TestAMapTruncatedWhileInUseIsAnErrorNotACrash(t *testing.T) {
	s := open(t, tempDir(t), nil)
	acquire(t, s, request("old", "10.0.0.0/24"))
	check(t, os.Truncate(files(s, "maps")[0], 0))
	_, err := s.Acquire(request("new", "10.0.0.0/24"))
	wantError(t, err, nil, "cut short")
	acquire(t, s, request("new", "10.0.0.0/24"))
}

func TestAnUnlinkedLeaseWithADamagedRecordIsKeptUntilItsRelease(t *testing.T) {
	s := open(t, tempDir(t), nil)
	acquire(t, s, request("old", "10.0.0.0/30"))
	check(t, os.Truncate(files(s, "leases")[0], 20))
	_, err := s.Acquire(request("new", "10.0.0.0/30"))
	wantError(t, err, ErrFull, "1 of 1")
	check(t, s.Release(attachment("old")))
	acquire(t, s, request("new", "10.0.0.0/30"))
}

func TestVerifyFindsWhatReclaimRepairs(t *testing.T) {
	addr := netip.MustParseAddr("10.0.0.2")
	for want, damage := range map[string]func(*Store) error{
		"bad header":          func(s *Store) error { return os.WriteFile(files(s, "maps")[0], []byte("junk"), 0o600) },
		"bytes long":          func(s *Store) error { return os.Truncate(files(s, "maps")[0], 4096) },
		"end is missing":      func(s *Store) error { return os.Truncate(files(s, "leases")[0], 40) },
		"no record says":      func(s *Store) error { return os.Remove(files(s, "leases")[0]) },
		"has no lease":        func(s *Store) error { return os.RemoveAll(s.dir) },
		"in the map is clear": func(s *Store) error { must(s.chunk(addr)).words[0].Store(0); return nil },
	} {
		k := newKernel()
		s := open(t, tempDir(t), k)
		must(k.attach(s, request("c", "10.0.0.0/24")))
		check(t, damage(s))
		check(t, s.Close())
		if problems := must(s.Verify()); !strings.Contains(fmt.Sprint(problems), want) {
			t.Errorf("Verify finds %v; want %q", problems, want)
		}
		check(t, s.Reclaim())
		if lease := must(s.Lookup(attachment("c"))); lease.Addrs[0] != addr {
			t.Errorf("after %q the lease is for %v", want, lease.Addrs)
		}
	}
}

func TestStateIsForItsOwnerAlone(t *testing.T) {
	dir := filepath.Join(tempDir(t), "new")
	acquire(t, open(t, dir, nil), request("c", "10.0.0.0/24"))
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if mode := must(entry.Info()).Mode(); mode.Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, mode)
		}
		return err
	}))
	for _, mode := range []fs.FileMode{0o770, 0o757, 0o777 | fs.ModeSticky} {
		check(t, os.Chmod(dir, mode))
		_, err := Open(dir, nil)
		wantError(t, err, nil, "can be written by other users")
	}
}

func TestOnlyOldDraftsAreRemoved(t *testing.T) {
	s := open(t, tempDir(t), nil)
	acquire(t, s, request("c", "10.0.0.0/24"))
	old, recent := filepath.Join(s.mapsDir(), draftPrefix+"old"), filepath.Join(s.mapsDir(), draftPrefix+"recent")
	check(t, os.MkdirAll(filepath.Join(old, "file"), dirMode))
	check(t, os.Mkdir(recent, dirMode))
	check(t, os.Chtimes(old, time.Time{}, time.Now().Add(-time.Hour)))
	check(t, s.Reclaim())
	if left := must(filepath.Glob(filepath.Join(s.mapsDir(), draftPrefix+"*"))); fmt.Sprint(left) != "["+recent+"]" {
		t.Fatal("left", left)
	}
}

// FuzzStoreFiles overwrites part of a file under live links. Whatever it wrote,
// they keep their addresses, and the rest can be used.
func FuzzStoreFiles(f *testing.F) {
	const owners = uint32(chunkSize - 8*chunkAddrs)
	f.Add(true, uint32(0), []byte("junk"), false)
	f.Add(true, uint32(32), bytes.Repeat([]byte{0xff}, 4096), false)
	f.Add(true, owners, make([]byte, 64), false)
	f.Add(true, owners+8, []byte("0123456789abcdef0123456789abcdef"), true)
	f.Add(false, uint32(14), []byte("address 10.0.0.3 0\n"), false)
	f.Add(false, uint32(120), []byte("9"), true)
	f.Fuzz(func(t *testing.T, inMap bool, offset uint32, junk []byte, truncate bool) {
		k := newKernel()
		s := must(Open(tempDir(t), k))
		defer s.Close()
		old := []Lease{must(k.attach(s, request("a", "10.0.0.0/29"))), must(k.attach(s, request("b", "10.0.0.0/29")))}
		check(t, s.Close())
		path := files(s, map[bool]string{true: "maps", false: "leases"}[inMap])[0]
		data := must(os.ReadFile(path))
		at := int(offset % uint32(len(data)))
		if end := at + copy(data[at:], junk); truncate {
			data = data[:end]
		}
		check(t, os.WriteFile(path, data, 0o600))
		if err := s.Reclaim(); err != nil {
			wantError(t, err, nil, "is newer")
			return
		}
		// Junk that spells a pin or an unlinked lease cannot be told from a real one.
		forged := bytes.Contains(junk, []byte{0xc1}) || bytes.Contains(junk, []byte{0xbe})
		for i := range 3 {
			lease, err := k.attach(s, request(fmt.Sprint(i), "10.0.0.0/29"))
			if err != nil && !forged {
				t.Fatal(err)
			}
			if err == nil && (lease.Addrs[0] == old[0].Addrs[0] || lease.Addrs[0] == old[1].Addrs[0]) {
				t.Fatal(lease.Addrs, "is given twice")
			}
		}
	})
}
