package conformance

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	snippetPattern = regexp.MustCompile("(?s)```go\n(.*?)```")
	linkPattern    = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^):]+))?\)`)
	indentPattern  = regexp.MustCompile(`(?m)^\s+|\r`)
)

// A snippet that is part of a test compiles and runs.
func TestDocsQuoteTestsAndLinkToFiles(t *testing.T) {
	root := os.DirFS("../..")
	if _, err := fs.Stat(root, "adapter/grpclimit"); err != nil {
		t.Skip("a module zip lacks the nested modules that the docs quote")
	}
	var tests strings.Builder
	pages := map[string]string{}
	require.NoError(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			if err == nil && name != "." && strings.HasPrefix(entry.Name(), ".") {
				return fs.SkipDir
			}
			return err
		}
		text, err := fs.ReadFile(root, name)
		text = indentPattern.ReplaceAll(text, nil)
		if strings.HasSuffix(name, "_test.go") {
			tests.Write(text)
		} else if strings.HasSuffix(name, ".md") {
			pages[name] = string(text)
		}
		return err
	}))

	require.Contains(t, pages, "README.md")
	for name, page := range pages {
		for _, m := range snippetPattern.FindAllStringSubmatch(page, -1) {
			if !strings.Contains(tests.String(), "\n"+m[1]) {
				t.Errorf("%s has a snippet that is in no test:\n%s", name, m[1])
			}
		}
		for _, m := range linkPattern.FindAllStringSubmatch(snippetPattern.ReplaceAllString(page, ""), -1) {
			target, anchor := path.Join(path.Dir(name), cmp.Or(m[1], path.Base(name))), m[2]
			_, err := fs.Stat(root, target)
			require.NoError(t, err, "%s has a broken link", name)
			headings := strings.NewReplacer("`", "", " ", "-").Replace(strings.ToLower(pages[target]))
			assert.True(t, anchor == "" || strings.Contains(headings, "#-"+anchor+"\n"), "%s links to %s#%s", name, target, anchor)
		}
	}
}
