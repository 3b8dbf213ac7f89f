package mysqlsql

import (
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"
)

// walker fills a Statement in from its tree.
type walker struct {
	*Statement
	seen    map[[2]string]bool
	depth   int
	tooDeep bool
}

func (w *walker) add(list *[]string, kind, name string) {
	if w.seen == nil {
		w.seen = map[[2]string]bool{}
	}
	if key := [2]string{kind, name}; name != "" && !w.seen[key] {
		w.seen[key], *list = true, append(*list, strings.Clone(name))
	}
}

// database leaves out the catalogue, which shows only what the user may see.
func (w *walker) database(name string) {
	if !strings.EqualFold(name, "information_schema") {
		w.add(&w.Databases, "database", name)
	}
}

// verbOf names the statements whose first word may be another.
func verbOf(node ast.Node) string {
	switch n := node.(type) {
	case *ast.SelectStmt, *ast.SetOprStmt:
		return "SELECT"
	case *ast.UpdateStmt:
		return "UPDATE"
	case *ast.DeleteStmt:
		return "DELETE"
	case *ast.InsertStmt:
		if n.IsReplace {
			return "REPLACE"
		}
		return "INSERT"
	}
	return ""
}

// Enter implements ast.Visitor.
func (w *walker) Enter(node ast.Node) (ast.Node, bool) {
	if w.depth++; w.depth > maxDepth {
		w.tooDeep = true
		return node, true
	}
	switch n := node.(type) {
	case *ast.TableName:
		w.add(&w.Tables, "table", n.Name.L)
		w.database(n.Schema.O)
	case *ast.FuncCallExpr:
		w.add(&w.Functions, "function", n.FnName.L)
		w.database(n.Schema.O)
	case *ast.AggregateFuncExpr:
		w.add(&w.Functions, "function", strings.ToLower(n.F))
	case *ast.WindowFuncExpr:
		w.add(&w.Functions, "function", strings.ToLower(n.Name))
	case *ast.VariableAssignment:
		name := strings.ToLower(n.Name)
		w.Unsettles = w.Unsettles || n.IsSystem || n.Name == ast.SetNames || n.Name == ast.SetCharset
		w.ReadOnly = w.ReadOnly && !n.IsGlobal && !n.IsInstance && (!n.IsSystem || !strings.Contains(name, "read_only"))
	case ast.StmtNode:
		w.add(&w.Commands, "command", strings.TrimPrefix(verbOf(n), "SELECT"))
		w.statement(n)
	}
	return node, false
}

// Leave implements ast.Visitor.
func (w *walker) Leave(node ast.Node) (ast.Node, bool) {
	w.depth--
	return node, true
}

// statement takes every kind that it does not list for a write.
func (w *walker) statement(node ast.StmtNode) {
	reads := false
	switch n := node.(type) {
	case *ast.SelectStmt:
		reads = n.SelectIntoOpt == nil && (n.LockInfo == nil || n.LockInfo.LockType == ast.SelectLockNone)
	case *ast.ShowStmt:
		w.database(n.DBName)
		reads = true
	case *ast.UseStmt:
		w.Uses, reads = n.DBName, true
	case *ast.SetOprStmt, *ast.ExplainStmt, *ast.SetStmt, *ast.DoStmt, *ast.HelpStmt, *ast.BeginStmt, *ast.CommitStmt, *ast.RollbackStmt,
		*ast.SavepointStmt, *ast.ReleaseSavepointStmt, *ast.DeallocateStmt, *ast.UnlockTablesStmt:
		reads = true
	case *ast.KillStmt:
		w.Kills = n.ConnectionID
	case *ast.CreateDatabaseStmt:
		w.database(n.Name.O)
	case *ast.AlterDatabaseStmt:
		w.database(n.Name.O)
	case *ast.DropDatabaseStmt:
		w.database(n.Name.O)
	case *ast.CallStmt:
		w.Opaque, w.Unsettles = true, true
	case *ast.InsertStmt, *ast.UpdateStmt, *ast.DeleteStmt, *ast.LoadDataStmt, *ast.LockTablesStmt, ast.DDLNode:
	default: // such as PREPARE, EXECUTE and GRANT
		w.Opaque, w.Anywhere, w.Unsettles = true, true, true
	}
	w.ReadOnly = w.ReadOnly && reads
}
