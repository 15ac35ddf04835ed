package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
)

// A generated section of a page runs from "<!-- report: name -->" to "<!-- end -->".
var sectionPattern = regexp.MustCompile(`(?s)(<!-- report: (\w+) -->\n).*?(<!-- end -->)`)

// rewritePages replaces the generated sections of the pages at paths. On an error
// in the sections' names or contents, it changes no page.
func (r *results) rewritePages(paths ...string) error {
	pages := map[string]string{}
	var names []string
	for _, path := range paths {
		page, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		pages[path] = string(page)
		for _, match := range sectionPattern.FindAllStringSubmatch(pages[path], -1) {
			names = append(names, match[2])
		}
	}
	if !slices.Contains(names, sweepTableName) {
		return fmt.Errorf("%v have no section %q for the benchmarks that no other table lists", paths, sweepTableName)
	}

	sections := map[string]string{}
	for _, name := range names {
		section, err := r.formatSection(name, names)
		if err != nil {
			return err
		}
		sections[name] = section
	}
	for path, page := range pages {
		page = sectionPattern.ReplaceAllStringFunc(page, func(section string) string {
			match := sectionPattern.FindStringSubmatch(section)
			return match[1] + sections[match[2]] + match[3]
		})
		err := os.WriteFile(path, []byte(page), 0o644)
		if err != nil {
			return err
		}
	}
	return nil
}

// formatSection returns the text of the section name. allNames lists every section
// of the pages.
func (r *results) formatSection(name string, allNames []string) (string, error) {
	switch name {
	case "machine":
		return r.formatMachine(), nil
	case "headline":
		return r.formatHeadline()
	case "worst":
		return r.formatComparison(r.filterRows(func(path string) bool { return path == "LatencyAdmit" }), tableSpec{unit: "max-ns"}), nil
	}
	index := slices.IndexFunc(tableSpecs, func(spec tableSpec) bool { return spec.name == name })
	if index < 0 {
		return "", fmt.Errorf("unknown section %q", name)
	}
	rows := r.filterRows(func(path string) bool { return selectTable(path, allNames) == name })
	return r.formatComparison(rows, tableSpecs[index]), nil
}

func (r *results) filterRows(matchPath func(string) bool) []row {
	return slices.DeleteFunc(slices.Clone(r.rows), func(row row) bool { return !matchPath(row.path) })
}
