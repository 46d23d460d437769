// Prints 200 reads of a row, changes it on another connection, and prints one more read.

const clients = {
  async pg() {
    const { Pool } = await import("pg");
    const pool = new Pool();
    return {
      read: async () => (await pool.query("SELECT caption FROM items WHERE id = $1", [1])).rows[0].caption,
      write: () => pool.query("UPDATE items SET caption = $1 WHERE id = $2", ["after", 1]),
      close: () => pool.end(),
    };
  },

  async postgres() {
    const { default: postgres } = await import("postgres");
    const sql = postgres({ ssl: process.env.PGSSLMODE === "verify-full" });
    return {
      read: async () => (await sql`SELECT caption FROM items WHERE id = ${1}`)[0].caption,
      write: () => sql`UPDATE items SET caption = ${"after"} WHERE id = ${1}`,
      close: () => sql.end(),
    };
  },

  async prisma() {
    const { PrismaClient } = await import("@prisma/client");
    const { PrismaPg } = await import("@prisma/adapter-pg");
    const prisma = new PrismaClient({ adapter: new PrismaPg({}) });
    return {
      read: async () => (await prisma.item.findFirst({ where: { id: 1, kind: "tool" } })).caption,
      write: () => prisma.item.update({ where: { id: 1 }, data: { caption: "after" } }),
      close: () => prisma.$disconnect(),
    };
  },
};

const [name, manner] = process.argv.slice(2);
const [reader, writer] = [await clients[name](), await clients[name]()];
if (manner === "at-once") {
  console.log((await Promise.all(Array.from({ length: 200 }, reader.read))).join("\n"));
} else {
  for (let i = 0; i < 200; i++) console.log(await reader.read());
}
await writer.write();
console.log(await reader.read());
await Promise.all([reader.close(), writer.close()]);
