-- Uses the server through Neovim's own client, which the manual's lines have set up. An error makes Neovim fail.

local function until_true(what, condition)
  assert(vim.wait(60000, condition, 10), "no " .. what)
end

vim.cmd.edit(vim.fn.tempname() .. ".gk")
vim.api.nvim_buf_set_lines(0, 0, -1, true, { 'let  x = ("🦀", erf(1.0)) ;', "print(missing);" })
until_true("error", function() return #vim.diagnostic.get(0) == 1 end)
assert(vim.diagnostic.get(0)[1].message:find("`missing`"))
assert(vim.fn.synIDattr(vim.fn.synID(1, 1, true), "name") ~= "", "no colours")

vim.api.nvim_buf_set_lines(0, 1, 2, true, { "print(x);" })
until_true("end of the error", function() return #vim.diagnostic.get(0) == 0 end)

vim.lsp.buf.format({ timeout_ms = 60000 })
assert(vim.fn.getline(1) == 'let x = ("🦀", erf(1.0));')

vim.fn.search("erf")
vim.o.hidden = true
vim.lsp.buf.definition()
until_true("jump into the library", function() return vim.fn.getline("."):find("^fn erf<") ~= nil end)
