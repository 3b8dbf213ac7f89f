package apiserver

import (
	"go/ast"
	"go/parser"
	"go/token"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/weirproject/weir/pkg/api"
)

// comments holds the doc comment of each struct of pkg/api by "Type", and of each field by "Type.Field".
var comments = sync.OnceValue(func() map[string]string {
	found := map[string]string{}
	entries, _ := api.Source.ReadDir(".")
	for _, entry := range entries {
		text, _ := api.Source.ReadFile(entry.Name())
		file, _ := parser.ParseFile(token.NewFileSet(), "", text, parser.ParseComments|parser.SkipObjectResolution) // it has compiled
		for _, decl := range file.Decls {
			if types, ok := decl.(*ast.GenDecl); ok && types.Tok == token.TYPE {
				addComments(found, types.Specs[0].(*ast.TypeSpec), types.Doc)
			}
		}
	}
	return found
})

func addComments(found map[string]string, spec *ast.TypeSpec, doc *ast.CommentGroup) {
	body, ok := spec.Type.(*ast.StructType)
	if !ok {
		return
	}
	oneLine := func(doc *ast.CommentGroup) string { return strings.Join(strings.Fields(doc.Text()), " ") }
	found[spec.Name.Name] = oneLine(doc)
	latest := ""
	for _, field := range body.Fields.List {
		if field.Doc != nil {
			latest = oneLine(field.Doc)
		}
		// One comment may be about several of the fields that follow it.
		words := strings.FieldsFunc(latest, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
		for _, name := range field.Names {
			if field.Doc != nil || slices.Contains(words, name.Name) {
				found[spec.Name.Name+"."+name.Name] = latest
			}
		}
	}
}
