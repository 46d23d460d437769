import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;

/** Prints 200 reads of a row, changes it on another connection, and prints one more read. */
public class Jdbc {
    public static void main(String[] args) throws SQLException {
        boolean autoCommit = args[0].equals("autocommit");
        try (Connection reader = connect(autoCommit); Connection writer = connect(autoCommit)) {
            for (int i = 0; i < 200; i++) {
                read(reader);
            }
            try (var update = writer.prepareStatement("UPDATE items SET caption = ? WHERE id = ?")) {
                update.setString(1, "after");
                update.setInt(2, 1);
                update.executeUpdate();
            }
            finish(writer);
            read(reader);
        }
    }

    static Connection connect(boolean autoCommit) throws SQLException {
        var env = System.getenv();
        String url = "jdbc:postgresql://%s:%s/%s?sslmode=%s&sslrootcert=%s".formatted(
            env.get("PGHOST"), env.get("PGPORT"), env.get("PGDATABASE"), env.get("PGSSLMODE"), env.get("PGSSLROOTCERT"));
        Connection connection = DriverManager.getConnection(url, env.get("PGUSER"), env.get("PGPASSWORD"));
        connection.setAutoCommit(autoCommit);
        return connection;
    }

    static void read(Connection connection) throws SQLException {
        try (var select = connection.prepareStatement("SELECT id, caption FROM items WHERE id = ?")) {
            select.setInt(1, 1);
            var rows = select.executeQuery();
            rows.next();
            System.out.println(rows.getString("caption"));
        }
        finish(connection);
    }

    static void finish(Connection connection) throws SQLException {
        if (!connection.getAutoCommit()) {
            connection.commit();
        }
    }
}
